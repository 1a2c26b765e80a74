// Instantiates 102 of CUB's kernels: the input for timing `report` and `explain`.
#include <cub/cub.cuh>

template <class T>
void instantiate(T *in, T *out, int *values, int *sorted_values, int n, void *scratch, size_t &bytes) {
  cub::DeviceRadixSort::SortKeys(scratch, bytes, in, out, n);
  cub::DeviceRadixSort::SortPairs(scratch, bytes, in, out, values, sorted_values, n);
  cub::DeviceReduce::Sum(scratch, bytes, in, out, n);
  cub::DeviceReduce::Max(scratch, bytes, in, out, n);
  cub::DeviceScan::InclusiveSum(scratch, bytes, in, out, n);
  cub::DeviceSelect::Unique(scratch, bytes, in, out, values, n);
}

#define FOR_TYPE(T) template void instantiate<T>(T *, T *, int *, int *, int, void *, size_t &);
FOR_TYPE(int)
FOR_TYPE(float)
FOR_TYPE(double)
FOR_TYPE(long long)
FOR_TYPE(short)
FOR_TYPE(unsigned char)
