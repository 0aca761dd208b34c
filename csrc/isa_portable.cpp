#define MARC_ISA portable
#define MARC_LANES 4
#include "loops/all.h"
