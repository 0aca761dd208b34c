#if defined(__x86_64__)
#define MARC_ISA avx2_vnni
#define MARC_LANES 8
#define MARC_TARGET "avx2,fma,f16c,avxvnni"
#define MARC_VNNI
#include "loops/all.h"
#endif
