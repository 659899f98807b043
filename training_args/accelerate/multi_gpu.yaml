# accelerate launch --config_file training_args/accelerate/multi_gpu.yaml --num_processes GPUS run_translation.py RECIPE
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 4
gpu_ids: all
mixed_precision: bf16  # fp16 on GPUs older than Ampere.
use_cpu: false
