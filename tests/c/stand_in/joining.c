/* A kernel binary that needs a function which HCOMM 9.0.0 lacks. */

#include "kernel.h"

unsigned RunBody(const Call *arguments) { return HcommThreadJoin(arguments->main, FOREVER); }
