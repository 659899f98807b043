"""Undo the thread limit of `accelerate launch`, which sets OMP_NUM_THREADS=1 even for a single process."""

import os

import psutil


def undo_launcher_thread_limit() -> None:
    """Divide the cores among the local processes. Call this before importing torch.

    A limit that the user set, with OMP_NUM_THREADS or `--num_cpu_threads_per_process`, is preserved.
    """
    if os.environ.get("OMP_NUM_THREADS") != "1" or "ACCELERATE_MIXED_PRECISION" not in os.environ:
        return
    try:
        parent = psutil.Process(os.getppid())
        arguments = parent.cmdline()
        is_launcher = any("accelerate" in argument for argument in arguments[:3])
        has_thread_flag = any(argument.startswith("--num_cpu_thr") for argument in arguments)
        is_user_limit = "OMP_NUM_THREADS" in parent.environ() or has_thread_flag
    except psutil.Error:
        return
    if is_launcher and not is_user_limit:
        del os.environ["OMP_NUM_THREADS"]
        import torch  # torch reads the variable when it is imported.

        torch.set_num_threads(max(1, torch.get_num_threads() // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))))
