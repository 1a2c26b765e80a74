# cmake -S . -B build -DCMAKE_CUDA_COMPILER_LAUNCHER="regfit;nvcc"
# cmake --build build
# regfit report build/relax
cmake_minimum_required(VERSION 3.20)

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 90)
endif()
project(relax LANGUAGES CXX CUDA)

add_executable(relax main.cu relax.cu)
target_compile_features(relax PRIVATE cuda_std_17)
