#!/usr/bin/env bash
# Tests and times meshard's CUDA back end on this machine's GPUs. `./dev gpu-check` puts it in a folder with all
# that it needs, but for the driver, CUDA and NCCL.
set -uo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")" || exit
export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$PWD/lib MESHARD_TEST_BACKEND=cuda

./meshard devices || exit
./meshard run --backend cuda -e 'mesh m(x=1); output r = ones((1,))' > /dev/null || exit

passed=0 failed=0
step() {
  printf '\n== %s\n' "$*"
  if "$@"; then ((++passed)); else ((++failed)); fi
}

visible=${CUDA_VISIBLE_DEVICES:-0}
step ./test_runtime
step ./test_cuda
step ./test_ops
# A transformer's training step from JAX, wholly on the GPUs: checked against an unsharded evaluation, and timed.
step env MESHARD_CUDA_NO_HOST=1 ./meshard run train_step.mlir --backend cuda --isolate --verify --repeat 3
step env "CUDA_VISIBLE_DEVICES=${visible%%,*}" ./gpu_benchmark "$@"
if python3 -c 'import jax; jax.devices("cuda")' 2> /dev/null; then
  step env "CUDA_VISIBLE_DEVICES=${visible%%,*}" python3 xla_benchmark.py ./meshard
else
  printf '\nNot compared with XLA: python3 has no JAX with CUDA\n'
fi
printf '\n%d passed, %d failed\n' "$passed" "$failed"
((failed == 0))
