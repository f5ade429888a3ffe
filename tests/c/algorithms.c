/* Reading and changing the algorithms of a live communicator, and the settings that reach them. */

#include "check.h"

#include <oxccl/algorithms.h>

#define SAME(text, expected) CHECK(strcmp(text, expected) == 0)

static const char *algorithm(HcclComm comm, HcclCMDType op, uint64_t bytes) {
    const char *name;
    OK(OxcclCommGetAlgorithm(comm, op, bytes, &name));
    return name;
}

static void check_level1(HcclComm comm, HcclCMDType op, const char *expected, uint32_t is_default) {
    const char *name;
    uint32_t flag;
    OK(OxcclCommGetAlgType(comm, op, 1, &name, &flag));
    SAME(name, expected);
    EQUAL(flag, is_default);
}

CASE(an_algorithm_is_set_and_taken_back) {
    const char *name;
    Rank *ranks = new_ranks(3);
    OK(OxcclCommGetTopoType(ranks[0].comm, &name));
    SAME(name, "NP_MESH");
    const char *settings[] = {NULL, "ring", "NHR", NULL};
    const char *expected[] = {"mesh_one_shot", "ring", "nhr", "mesh_one_shot"};
    for (int turn = 0; turn < LENGTH(settings); turn++) {
        for (int rank = 0; rank < 3; rank++) {
            OK(OxcclCommSetAlgorithm(ranks[rank].comm, HCCL_CMD_ALLREDUCE, settings[turn]));
        }
        SAME(algorithm(ranks[1].comm, HCCL_CMD_ALLREDUCE, 4), expected[turn]);
        SAME(algorithm(ranks[1].comm, HCCL_CMD_ALLGATHER, 4), "mesh");
        check_usable(ranks);
    }
    for (int rank = 0; rank < 3; rank++) {
        OK(OxcclCommSetAlgType(ranks[rank].comm, HCCL_CMD_ALLREDUCE, "NP_HD", "NB", "NHR"));
    }
    check_level1(ranks[2].comm, HCCL_CMD_ALLREDUCE, "NB", 0);
    SAME(algorithm(ranks[2].comm, HCCL_CMD_ALLREDUCE, 4), "halving_doubling");
    check_usable(ranks);
}

CASE(wrong_arguments_are_named) {
    const char *name;
    uint32_t flag;
    Rank *ranks = new_ranks(2);
    const HcclComm comm = ranks[0].comm;
    const HcclCMDType op = HCCL_CMD_ALLREDUCE;
    REFUSED(OxcclCommSetAlgorithm(comm, op, "spiral"), HCCL_E_PARA, "spiral", "mesh, ring");
    REFUSED(OxcclCommSetAlgorithm(comm, op, "pairwise"), HCCL_E_PARA, "does not serve");
    REFUSED(OxcclCommSetAlgorithm(comm, HCCL_CMD_INIT, "ring"), HCCL_E_PARA, "an operator");
    REFUSED(OxcclCommSetAlgType(comm, op, "NP_MESH", "ring", "NB"), HCCL_E_PARA, "level1", "RING");
    REFUSED(OxcclCommSetAlgType(comm, op, "WHOLE_RING", "HD", "NB"), HCCL_E_PARA, "cannot follow");
    REFUSED(OxcclCommGetAlgType(comm, op, 3, &name, &flag), HCCL_E_PARA, "level");
    EQUAL(OxcclCommGetTopoType(comm, NULL), HCCL_E_PTR);
    EQUAL(OxcclCommGetTopoType(NULL, &name), HCCL_E_PTR);
    check_usable(ranks);
}

CASE(nothing_changes_under_an_unfinished_call) {
    int32_t values[2] = {1, 2};
    Rank *ranks = new_ranks(2);
    OK(sum(&values[0], &ranks[0]));
    REFUSED(OxcclCommSetAlgorithm(ranks[0].comm, HCCL_CMD_ALLREDUCE, "ring"), HCCL_E_UNAVAIL,
            "unfinished");
    EQUAL(HcclSetConfig(HCCL_DETERMINISTIC, (HcclConfigValue){2}), HCCL_E_UNAVAIL);
    OK(sum(&values[1], &ranks[1]));
    synchronize(ranks);
    EQUAL(values[0], 3);
}

CASE(ranks_that_set_differently_get_an_error) {
    int32_t values[2] = {1, 2};
    Rank *ranks = new_ranks(2);
    OK(OxcclCommSetAlgorithm(ranks[0].comm, HCCL_CMD_ALLREDUCE, "ring"));
    const bool is_refused = sum(&values[0], &ranks[0]) | sum(&values[1], &ranks[1]);
    CHECK(is_refused || aclrtSynchronizeStream(ranks[1].stream) != 0);
    CONTAINS(aclGetRecentErrMsg(), "forced algorithm", "ring");
}

CASE(strict_mode_beats_the_forced_algorithm_of_live_communicators) {
    OK(setenv("OXCCL_ALGORITHM", "ring", 1));
    Rank *ranks = new_ranks(3);
    SAME(algorithm(ranks[0].comm, HCCL_CMD_REDUCE_SCATTER, 64), "ring");
    OK(HcclSetConfig(HCCL_DETERMINISTIC, (HcclConfigValue){2}));
    SAME(algorithm(ranks[0].comm, HCCL_CMD_REDUCE_SCATTER, 64), "mesh");
    SAME(algorithm(ranks[0].comm, HCCL_CMD_ALLGATHER, 64), "ring");
    check_usable(ranks);
}

CASE(a_config_beats_the_variables) {
    HcclComm comm;
    OK(setenv("HCCL_ALGO", "level1:NB", 1));
    OK(setenv("HCCL_DETERMINISTIC", "false", 1));
    OK(setenv("OXCCL_ALGORITHM", "ring", 1));
    OK(aclrtSetDevice(0));
    HcclCommConfig config = new_config();
    strcpy(config.hcclAlgo, "allgather=level1:H-D_R/scatter=level1:NA");
    config.hcclDeterministic = 2;
    OK(join_alone(&config, &comm));
    check_level1(comm, HCCL_CMD_ALLGATHER, "HD", 0);
    check_level1(comm, HCCL_CMD_ALLREDUCE, "NB", 0);
    check_level1(comm, HCCL_CMD_SCATTER, "RING", 1);
    SAME(algorithm(comm, HCCL_CMD_REDUCE_SCATTER, 64), "mesh");
}

CASE(what_is_ignored_is_logged) {
    HcclComm comm;
    OK(setenv("HCCL_ALGO", "level0:ring", 1));
    OK(aclrtSetDevice(0));
    capture_log();
    OK(join_alone(NULL, &comm));
    CONTAINS(logged(), "level0:ring is ignored");
}

CASE(the_stand_in_refuses_what_would_have_no_effect) {
    HcclComm comm;
    OK(setenv("OXCCL_SOC", "A2", 1));
    OK(aclrtSetDevice(0));
    OK(join_alone(NULL, &comm));
    REFUSED(OxcclCommSetAlgorithm(comm, HCCL_CMD_ALLREDUCE, "ring"), HCCL_E_NOT_SUPPORT, "on a chip");
}

int main(void) { return run_cases(); }
