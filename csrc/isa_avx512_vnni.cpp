#if defined(__x86_64__)
#define MARC_ISA avx512_vnni
#define MARC_LANES 16
#define MARC_TARGET "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni"
#define MARC_VNNI
#include "loops/all.h"
#endif
