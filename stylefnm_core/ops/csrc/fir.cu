#include "cuda.cuh"

#include "fir.h"
