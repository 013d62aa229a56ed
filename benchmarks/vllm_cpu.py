"""Settings under which vLLM serves the small captioner without a GPU."""

ENVIRONMENT = {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_CPU_KVCACHE_SPACE": "2",
    "VLLM_CPU_NUM_OF_RESERVED_CPU": "0",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
}
ARGUMENTS = [
    *("--dtype", "float32", "--max-model-len", "2048", "--enforce-eager"),
    *("--mm-processor-kwargs", '{"do_image_splitting": false}'),
]
