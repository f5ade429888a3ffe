/* Enters the kernel binary that it is given with no OpParam, so that the kernel logs why not. */

#include <dlfcn.h>
#include <stddef.h>

int main(int count, char **arguments) {
    unsigned (*launch)(void *) = dlsym(dlopen(arguments[count - 1], RTLD_NOW), "LaunchAicpuKernel");
    return launch(NULL) != 2;
}
