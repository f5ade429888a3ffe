/* HcclCommConfig in each of its versions, and the settings of the process. */

#include "check.h"

#include <sys/mman.h>

#define AT(field) offsetof(HcclCommConfig, field)

/* Where each version's structure ends. */
static const size_t ends[HCCL_COMM_CONFIG_VERSION + 1] = {
    [1] = AT(hcclCommName),         [2] = AT(hcclUdi),         [3] = AT(hcclOpExpansionMode),
    [4] = AT(hcclRdmaTrafficClass), [5] = AT(hcclWorldRankID), [6] = AT(aclGraphZeroCopyEnable),
    [7] = AT(hcclExecTimeOut),      [8] = AT(hcclBufferName),  [9] = AT(hcclQos),
    [10] = AT(hcclChannelSqDepth),  [11] = sizeof(HcclCommConfig),
};

static void stamp(HcclCommConfig *config, size_t size, uint32_t version) {
    memcpy(config->reserved, &size, sizeof size);
    memcpy(config->reserved + 12, &version, sizeof version);
}

#define SOIL(text) memset(text + 1, 0xaa, sizeof text - 1)

/* As CANN's own HcclCommConfigInit leaves it: of a string, only the first byte is set. */
static HcclCommConfig fresh(void) {
    HcclCommConfig config;
    HcclCommConfigInit(&config);
    SOIL(config.hcclCommName);
    SOIL(config.hcclUdi);
    SOIL(config.hcclAlgo);
    SOIL(config.hcclRetryEnable);
    SOIL(config.hcclRetryParams);
    SOIL(config.hcclBufferName);
    memset(&config.aclGraphZeroCopyEnable + 1, 0xaa, 3);
    return config;
}

static HcclResult try_config(const HcclCommConfig *config) {
    HcclComm comm = NULL;
    OK(aclrtSetDevice(0));
    const HcclResult status = join_alone(config, &comm);
    OK(HcclCommDestroy(comm));
    return status;
}

CASE(newer_fields_are_ignored) {
    OK(aclrtSetDevice(0));
    for (uint32_t version = 1; version <= HCCL_COMM_CONFIG_VERSION; version++) {
        CONTEXT("version %u", version);
        HcclCommConfig config = fresh();
        HcclComm comm;
        char name[COMM_NAME_MAX_LENGTH];
        strcpy(config.hcclCommName, "chosen");
        stamp(&config, sizeof config, version);
        OK(join_alone(&config, &comm));
        OK(HcclGetCommName(comm, name));
        EQUAL(strcmp(name, "chosen") == 0, version >= 2);
        OK(HcclCommDestroy(comm));

        memset((char *)&config + ends[version], 0xaa, sizeof config - ends[version]);
        OK(try_config(&config));
    }
}

CASE(nothing_is_read_past_the_stored_size) {
    const size_t page = sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED);
    OK(mprotect(pages + page, page, PROT_NONE));
    for (uint32_t version = 1; version <= HCCL_COMM_CONFIG_VERSION; version++) {
        const size_t size = (ends[version] + 7) / 8 * 8;
        HcclCommConfig config = fresh();
        stamp(&config, size, version);
        OK(try_config(memcpy(pages + page - size, &config, size)));
    }
    HcclCommConfig future = fresh();
    stamp(&future, 2 * page, HCCL_COMM_CONFIG_VERSION + 1);
    OK(try_config(memcpy(pages + page - sizeof future, &future, sizeof future)));
}

#define ACCEPTS(field, value)            \
    do {                                 \
        HcclCommConfig config = fresh(); \
        config.field = value;            \
        OK(try_config(&config));         \
    } while (0)

#define REFUSES(field, value)                                        \
    do {                                                             \
        HcclCommConfig config = fresh();                             \
        config.field = value;                                        \
        REFUSED(try_config(&config), HCCL_E_PARA, "EI0016", #field); \
    } while (0)

CASE(values_are_checked) {
    ACCEPTS(hcclBufferSize, 1);
    REFUSES(hcclBufferSize, 0);
    ACCEPTS(hcclDeterministic, 2);
    REFUSES(hcclDeterministic, 3);
    ACCEPTS(hcclOpExpansionMode, 99);
    ACCEPTS(hcclRdmaTrafficClass, 252);
    REFUSES(hcclRdmaTrafficClass, 2);
    REFUSES(hcclRdmaTrafficClass, 256);
    ACCEPTS(hcclRdmaServiceLevel, 7);
    REFUSES(hcclRdmaServiceLevel, 8);
    ACCEPTS(aclGraphZeroCopyEnable, 1);
    REFUSES(aclGraphZeroCopyEnable, 2);
    ACCEPTS(hcclExecTimeOut, -5);
    ACCEPTS(hcclQos, 7);
    REFUSES(hcclQos, 8);

    HcclCommConfig config = fresh();
    strcpy(config.hcclAlgo, "allreduce=level0:NA;level1:ring");
    OK(try_config(&config));
    strcpy(config.hcclAlgo, "level1:spiral");
    REFUSED(try_config(&config), HCCL_E_PARA, "EI0016", "spiral");

    config = fresh();
    memset(config.hcclCommName, 'n', sizeof config.hcclCommName);
    REFUSED(try_config(&config), HCCL_E_PARA, "EI0016", "hcclCommName");
    config.hcclCommName[sizeof config.hcclCommName - 1] = 0;
    OK(try_config(&config));

    config.reserved[8] = 0;
    REFUSED(try_config(&config), HCCL_E_PARA, "EI0016");
    HcclCommConfigInit(NULL);
    EQUAL(HcclGetCommConfigCapability(), HCCL_COMM_CONFIG_RESERVED);
}

static int32_t deterministic(void) {
    HcclConfigValue setting = {-1};
    OK(HcclGetConfig(HCCL_DETERMINISTIC, &setting));
    return setting.value;
}

CASE(the_process_has_one_setting) {
    for (int32_t value = 0; value <= 2; value++) {
        OK(HcclSetConfig(HCCL_DETERMINISTIC, (HcclConfigValue){value}));
        EQUAL(deterministic(), value);
    }
    HcclConfigValue one = {1};
    EQUAL(HcclSetConfig(HCCL_DETERMINISTIC, (HcclConfigValue){3}), HCCL_E_PARA);
    EQUAL(HcclSetConfig(HCCL_DETERMINISTIC, (HcclConfigValue){-1}), HCCL_E_PARA);
    EQUAL(HcclSetConfig(HCCL_CONFIG_RESERVED, one), HCCL_E_PARA);
    EQUAL(HcclGetConfig((HcclConfig)-1, &one), HCCL_E_PARA);
    EQUAL(HcclGetConfig(HCCL_DETERMINISTIC, NULL), HCCL_E_PTR);
    EQUAL(deterministic(), 2);
}

CASE(the_environment_fixes_that_setting) {
    OK(setenv("HCCL_DETERMINISTIC", "True", 1));
    OK(HcclSetConfig(HCCL_DETERMINISTIC, (HcclConfigValue){0}));
    EQUAL(deterministic(), 1);
}

int main(void) { return run_cases(); }
