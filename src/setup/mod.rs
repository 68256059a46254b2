//! Checks of this machine's set-up, and binding workers to the CPUs near their GPUs.
