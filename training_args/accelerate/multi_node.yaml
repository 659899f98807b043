# On each node. They may share an output_dir, or each have one. docs/training.md says what a network may need.
#   accelerate launch --config_file training_args/accelerate/multi_node.yaml \
#     --machine_rank RANK --main_process_ip ADDRESS_OF_RANK_0 run_translation.py RECIPE
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 2
num_processes: 8  # Over all nodes.
gpu_ids: all
main_process_port: 29500
rdzv_backend: static
same_network: true
mixed_precision: bf16  # fp16 on GPUs older than Ampere.
use_cpu: false
