# cmake -S . -B build -DCMAKE_CUDA_COMPILER_LAUNCHER="regfit;nvcc"
# cmake --build build
# regfit report build/relax
cmake_minimum_required(VERSION 3.20)

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 90)
endif()

# Only for a machine with no CUDA toolkit: build with the wheels that regfit found.
include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  execute_process(COMMAND regfit nvcc --dryrun -E -x cu /dev/null ERROR_VARIABLE plan)
  if(plan MATCHES "_HERE_=([^\n]*)/bin")
    set(CMAKE_CUDA_COMPILER "${CMAKE_MATCH_1}/bin/nvcc" CACHE FILEPATH "NVIDIA's wheel" FORCE)
    set(CMAKE_CUDA_FLAGS_INIT "-L\"${CMAKE_MATCH_1}/lib\"")
  endif()
endif()

project(relax LANGUAGES CXX CUDA)

add_executable(relax main.cu relax.cu)
target_compile_features(relax PRIVATE cuda_std_17)
