#!/usr/bin/env bash
# Installs NVIDIA's headers, NVML's too, cuBLAS and NCCL into the directory given, laid out as pip would leave them.
set -euo pipefail

tools=${1:?usage: nvidia_compute.sh DIRECTORY}
unpack=$(dirname "$0")/../unpack_wheel.sh

bash "$unpack" "$tools/nvml" nvidia-nvml-dev==13.5.79 '*/include/nvml.h'

bash "$unpack" "$tools/cuda-12.0" nvidia-cuda-runtime-cu12==12.0.146 '*/include/cuda.h'

bash "$unpack" "$tools/cuda-12" nvidia-cuda-runtime-cu12==12.9.79 '*/include/*'
bash "$unpack" "$tools/cuda-12" nvidia-cuda-nvcc-cu12==12.9.86 '*/include/crt/*'
bash "$unpack" "$tools/cuda-12" nvidia-cuda-cccl-cu12==12.9.27 '*/include/nv/*'
bash "$unpack" "$tools/cuda-12" nvidia-cublas-cu12==12.8.4.1 '*/include/*' '*/libcublas*.so.12'

bash "$unpack" "$tools/cuda-13" nvidia-cuda-runtime==13.0.96 '*/include/*'
bash "$unpack" "$tools/cuda-13" nvidia-cuda-crt==13.0.88 '*/include/*'
bash "$unpack" "$tools/cuda-13" nvidia-cuda-cccl==13.0.85 '*/include/nv/*'
bash "$unpack" "$tools/cuda-13" nvidia-cublas==13.1.0.3 '*/include/*' '*/libcublas*.so.13'
bash "$unpack" "$tools/cuda-13" nvidia-nccl-cu13==2.28.9 '*/include/nccl.h' '*/libnccl.so.2'
