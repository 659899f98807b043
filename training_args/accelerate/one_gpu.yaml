# accelerate launch --config_file training_args/accelerate/one_gpu.yaml run_translation.py RECIPE
compute_environment: LOCAL_MACHINE
distributed_type: "NO"
num_machines: 1
num_processes: 1
mixed_precision: bf16  # fp16 on a GPU older than Ampere.
use_cpu: false
