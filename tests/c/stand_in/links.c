/* The rank graph, and the links that it hides. */

#include "host.h"

/* Each layer as "shape: own ranks / sizes / protocols of the links from `from` to `to`". */
static void check_graph(HcclComm comm, int from, int to, const char *expected) {
    char text[400], *end = text;
    uint32_t *layers, layer_count, *list, count;
    CommTopo shape;
    CommLink *links;
    OK(HcclRankGraphGetLayers(comm, &layers, &layer_count));
    for (const uint32_t *layer = layers; layer < layers + layer_count; layer++) {
        OK(HcclRankGraphGetTopoTypeByLayer(comm, *layer, &shape));
        OK(HcclRankGraphGetRanksByLayer(comm, *layer, &list, &count));
        end += sprintf(end, "[%d: %u-%u /", shape, list[0], list[count - 1]);
        OK(HcclRankGraphGetInstSizeListByLayer(comm, *layer, &list, &count));
        for (uint32_t i = 0; i < count; i++) {
            end += sprintf(end, " %u", list[i]);
        }
        end += sprintf(end, " /");
        OK(HcclRankGraphGetLinks(comm, *layer, from, to, &links, &count));
        for (uint32_t i = 0; i < count; i++) {
            static const char *names[] = {"HCCS", "ROCE", "PCIE", "SIO", "UB", "", "", "UBOE"};
            end += sprintf(end, " %s", names[links[i].linkAttr.linkProtocol]);
        }
        end += sprintf(end, "]");
    }
    CONTAINS(text, expected);
    EQUAL(strlen(text), strlen(expected));
}

CASE(a2_graph) {
    stand_in("A2", "3+5");
    const HcclComm comm = world(4);
    CONTAINS(aclrtGetSocName(), "Ascend910B");
    check_graph(comm, 4, 7, "[1: 3-7 / 3 5 / HCCS][0: 0-7 / 8 /]");
    check_graph(comm, 4, 0, "[1: 3-7 / 3 5 /][0: 0-7 / 8 / ROCE]");
}

CASE(pcie_joins_only_ranks_that_differ_by_8) {
    HcclComm comm, sub;
    stand_in("A2", "1x8:8");
    check_graph(comm = world(1), 1, 9, "[1: 0-15 / 16 / PCIE]");
    check_graph(comm, 1, 10, "[1: 0-15 / 16 /]");

    HcclCommConfig config = new_config();
    OK(HcclCreateSubCommConfig(&comm, 2, (uint32_t[]){1, 9}, 1, 0, &config, &sub));
    check_graph(sub, 0, 1, "[1: 0-1 / 2 /]");
}

CASE(roce_joins_modules_on_request) {
    stand_in("A2", "1x2:2");
    setenv("HCCL_INTRA_ROCE_ENABLE", "1", 1);
    check_graph(world(0), 0, 3, "[1: 0-3 / 4 /][0: 0-3 / 4 / ROCE]");
}

CASE(a3_graph) {
    HcclComm comm, sub;
    EndpointDesc ends[2];
    uint32_t count = 2;
    stand_in("A3", "2x2x4");
    setenv("HCCL_INTER_HCCS_DISABLE", "TRUE", 1);
    comm = world(4);
    CONTAINS(aclrtGetSocName(), "Ascend910_93");
    check_graph(comm, 4, 5, "[2: 4-7 / 4 4 4 4 / HCCS SIO][0: 0-7 / 8 8 / HCCS][0: 0-15 / 16 /]");
    check_graph(comm, 4, 0, "[2: 4-7 / 4 4 4 4 /][0: 0-7 / 8 8 / HCCS][0: 0-15 / 16 /]");
    check_graph(comm, 4, 9, "[2: 4-7 / 4 4 4 4 /][0: 0-7 / 8 8 /][0: 0-15 / 16 / ROCE]");
    OK(HcclRankGraphGetEndpointDesc(comm, 2, 0, &count, ends));
    CHECK(count == 1 && ends[0].protocol == ROCE && ends[0].loc.device.serverIdx == 1);
    REFUSED(HcclRankGraphGetRankSizeByLayer(comm, 3, &count), PARA, "netLayer", "0 to 2");

    /* A sub-communicator's ranks stay where they are. */
    HcclCommConfig config = new_config();
    OK(HcclCreateSubCommConfig(&comm, 3, (uint32_t[]){0, 4, 6}, 1, 1, &config, &sub));
    check_graph(sub, 1, 2, "[2: 1-2 / 1 2 / HCCS][0: 0-2 / 3 / HCCS]");
}

CASE(a_950_knows_only_the_links_of_its_server) {
    CommLink *links;
    uint32_t count;
    stand_in("950", "2x2x1");
    const HcclComm comm = world(0);
    CONTAINS(aclrtGetSocName(), "Ascend950");
    check_graph(comm, 0, 1, "[1: 0-0 / 1 1 1 1 /][0: 0-1 / 2 2 / UB][0: 0-3 / 4 / UBOE ROCE]");
    check_graph(comm, 2, 3, "[1: 0-0 / 1 1 1 1 /][0: 0-1 / 2 2 /][0: 0-3 / 4 /]");
    REFUSED(HcclRankGraphGetLinks(comm, 1, 0, 0, &links, &count), PARA, "dstRank");
}

int main(void) { return run_cases(); }
