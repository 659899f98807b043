"""Our architectures. Importing this package registers them with the Auto classes.

Its other modules are copied into each saved model as remote code. They therefore import nothing else from hf_mlo,
import each other as `from .module import name`, and must also run on Python 3.11 and on older Transformers.
"""

from transformers import AutoConfig, AutoModelForSeq2SeqLM

from .dtmt import DTMTForConditionalGeneration
from .evolved_transformer import EvolvedTransformerForConditionalGeneration
from .lstm import LSTMForConditionalGeneration
from .rnnsearch import RNNSearchForConditionalGeneration

MODEL_CLASSES = (
    RNNSearchForConditionalGeneration,
    LSTMForConditionalGeneration,
    DTMTForConditionalGeneration,
    EvolvedTransformerForConditionalGeneration,
)

for _model_class in MODEL_CLASSES:
    AutoConfig.register(_model_class.config_class.model_type, _model_class.config_class)
    AutoModelForSeq2SeqLM.register(_model_class.config_class, _model_class)
    _model_class.config_class.register_for_auto_class()
    _model_class.register_for_auto_class("AutoModelForSeq2SeqLM")
