__global__ void nothing() {}

__global__ void ignores_its_arguments(unsigned char *in, unsigned char *out) {}
