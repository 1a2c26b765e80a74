#pragma once

constexpr int kOrder = 6;                 // a cell holds kOrder x kOrder nodes
constexpr int kNodes = kOrder * kOrder;
constexpr int kThreads = 256;

__global__ void relax(const double* __restrict__ before, double* __restrict__ after, int cells);
