"""The engines that run a model on batches of sentences: one for torch, and one for CTranslate2 exports."""
