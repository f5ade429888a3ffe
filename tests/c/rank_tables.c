/* Joining through a rank table, and the status that each kind of bad table gives. */

#include "table.h"

#include <arpa/inet.h>

#include <hccl/hccl_rank_graph.h>

#define RANK_0 "\"rank_id\": \"0\", \"device_id\": \"0\""

CASE(a_device_has_one_world) {
    HcclComm world, other;
    OK(aclrtSetDevice(0));
    OK(join_table(TABLE("1.0", RANK_0), 0, NULL, &world));
    OK(HcomGetCommHandleByGroup("hccl_world_group", &other));
    CHECK(other == world);
    EQUAL(join_table(TABLE("1.0", RANK_0), 0, NULL, &other), HCCL_E_UNAVAIL);
    OK(HcclCommDestroy(world));
    OK(join_table(TABLE("1.0", RANK_0), 0, NULL, &world));
}

CASE(a_config_names_the_communicator) {
    HcclComm comm, found;
    HcclCommConfig config = new_config();
    strcpy(config.hcclCommName, "named");
    OK(aclrtSetDevice(0));
    OK(join_table(TABLE("1.0", RANK_0), 0, &config, &comm));
    OK(HcclCommGetHandleWithName("named", &found));
    CHECK(found == comm);
}

CASE(bad_tables_are_refused) {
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

/* The sizes of each layer's instances, such as "2 2 / 4 / ". */
static const char *layers_of(HcclComm comm) {
    static char text[100];
    uint32_t *layers, *sizes, layer_count, count;
    OK(HcclRankGraphGetLayers(comm, &layers, &layer_count));
    *text = 0;
    for (uint32_t layer = 0; layer < layer_count; layer++) {
        OK(HcclRankGraphGetInstSizeListByLayer(comm, layers[layer], &sizes, &count));
        for (uint32_t i = 0; i < count; i++) {
            sprintf(strchr(text, 0), "%u ", sizes[i]);
        }
        strcat(text, "/ ");
    }
    return text;
}

/* A port on which no rank can listen. The stand-in's ranks share a host, and need none. */
static int taken_port(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    OK(bind(listener, (void *)&address, sizeof address) || listen(listener, 1));
    OK(getsockname(listener, (void *)&address, &(socklen_t){sizeof address}));
    return ntohs(address.sin_port);
}

#define DEVICE(rank, id) \
    "{\"rank_id\": " #rank ", \"device_id\": " #id ", \"super_device_id\": " #rank \
    ", \"device_ip\": \"127.0.1." #rank "\""
#define SERVER(id) "{\"server_id\": " #id

/* Servers of 2, 1 and 1 ranks. In version 1.2 the first two are a pod. */
static const char SERVERS[] =
    "{\"status\": \"completed\", \"version\": %s, \"server_list\": ["
    SERVER(0) ", \"host_ip\": \"127.0.0.1\", \"device\": [" DEVICE(0, 0) ", \"host_port\": %d}, "
    DEVICE(1, 1) "}]}, "
    SERVER(1) ", \"device\": [" DEVICE(2, 0) "}]}, "
    SERVER(2) ", \"device\": [" DEVICE(3, 0) "}]}], \"super_pod_list\": ["
    "{\"super_pod_id\": 0, \"server_list\": [" SERVER(0) "}, " SERVER(1) "}]}, "
    "{\"super_pod_id\": 1, \"server_list\": [" SERVER(2) "}]}]}";

static const struct Network {
    const char *chip, *version, *layers, *without_rank_0;
} *network, NETWORKS[] = {
    {"A2", "1.0", "2 1 1 / 4 / ", "1 1 1 / 3 / "},
    {"A3", "1.0", "2 1 1 / 2 1 1 / 4 / ", "1 1 1 / 1 1 1 / 3 / "},
    {"A3", "1.2", "2 1 1 / 3 1 / 4 / ", "1 1 1 / 2 1 / 3 / "},
};

static void the_stand_in_takes_its_servers_and_pods_from_the_table(void) {
    char table[sizeof SERVERS + 20];
    HcclCommConfig config;
    HcclComm world, part;
    int rank = 3, status;
    sprintf(table, SERVERS, network->version, taken_port());
    OK(setenv("OXCCL_SOC", network->chip, 1) || setenv("OXCCL_TOPOLOGY", "1x2", 1));
    while (rank > 0 && fork() == 0) {
        alarm(HANG_SECONDS);
        rank--;
    }
    CONTEXT("%s, version %s, rank %d", network->chip, network->version, rank);
    OK(aclrtSetDevice(rank == 1) || join_table(table, rank, NULL, &world));
    CHECK(!strcmp(layers_of(world), network->layers));
    if (rank > 0) {
        HcclCommConfigInit(&config);
        OK(HcclCreateSubCommConfig(&world, 3, (uint32_t[]){1, 2, 3}, 1, rank - 1, &config, &part));
        CHECK(!strcmp(layers_of(part), network->without_rank_0));
        CHECK(wait(&status) > 0 && status == 0);
    }
}

int main(void) {
    for (network = NETWORKS; network < NETWORKS + LENGTH(NETWORKS); network++) {
        RUN(the_stand_in_takes_its_servers_and_pods_from_the_table);
    }
    return run_cases();
}
