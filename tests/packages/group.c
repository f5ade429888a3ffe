/* Two ranks of the installed process group, under `oxccl run`. Usage: group PORT */

#include <stdio.h>
#include <stdlib.h>

#include <oxccl/process_group.h>

int main(int argc, char **argv) {
    const int rank = atoi(getenv("OXCCL_RANK"));
    const oxccl_group_options options = {"127.0.0.1", "", atoi(argv[argc - 1]), rank, 2, rank == 0, 0};
    oxccl_group *group;
    int32_t value = 3 + rank;
    void *tensors[] = {&value};
    if (oxccl_group_create(&options, &group) != OXCCL_SUCCESS ||
        oxccl_group_all_reduce(group, tensors, 1, 1, OXCCL_INT32, OXCCL_SUM) != OXCCL_SUCCESS) {
        fprintf(stderr, "%s\n", oxccl_last_error());
        return 1;
    }
    printf("the sum is %d\n", value);
    oxccl_group_destroy(group);
    return 0;
}
