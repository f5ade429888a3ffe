/* Joining through a rank table, and the status that each kind of bad table gives. */

#include "table.h"

#define RANK_0 "\"rank_id\": \"0\", \"device_id\": \"0\""

static void a_device_has_one_world(void) {
    HcclComm world, other;
    OK(aclrtSetDevice(0));
    OK(join_table(TABLE("1.0", RANK_0), 0, NULL, &world));
    OK(HcomGetCommHandleByGroup("hccl_world_group", &other));
    CHECK(other == world);
    EQUAL(join_table(TABLE("1.0", RANK_0), 0, NULL, &other), HCCL_E_UNAVAIL);
    OK(HcclCommDestroy(world));
    OK(join_table(TABLE("1.0", RANK_0), 0, NULL, &world));
}

static void a_config_names_the_communicator(void) {
    HcclCommConfig config;
    HcclComm comm, found;
    HcclCommConfigInit(&config);
    strcpy(config.hcclCommName, "named");
    OK(aclrtSetDevice(0));
    OK(join_table(TABLE("1.0", RANK_0), 0, &config, &comm));
    OK(HcclCommGetHandleWithName("named", &found));
    CHECK(found == comm);
}

static void bad_tables_are_refused(void) {
    HcclComm comm;
    OK(aclrtSetDevice(0));
    REFUSED(HcclCommInitClusterInfo("absent.json", 0, &comm), HCCL_E_INTERNAL, "EI0004", "absent");
    REFUSED(join_table(TABLE("1.0", "\"rank_id\": \"0\""), 0, NULL, &comm), HCCL_E_NOT_FOUND,
            "EI0017", "table-", "device_id");
    REFUSED(join_table(TABLE("9.9", RANK_0), 0, NULL, &comm), HCCL_E_NOT_SUPPORT, "table-", "9.9");
    REFUSED(join_table(TABLE("1.0", "\"rank_id\": \"0x\", \"device_id\": \"0\""), 0, NULL, &comm),
            HCCL_E_PARA, "EI0014", "table-", "rank_id", "0x");
    EQUAL(join_table(TABLE("1.0", RANK_0), 1, NULL, &comm), HCCL_E_PARA);
    OK(aclrtSetDevice(1));
    EQUAL(join_table(TABLE("1.0", RANK_0), 0, NULL, &comm), HCCL_E_PARA);
}

int main(void) {
    RUN(a_device_has_one_world);
    RUN(a_config_names_the_communicator);
    RUN(bad_tables_are_refused);
    return failures;
}
