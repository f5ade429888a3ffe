/*
 * A communicator's network on the stand-in, in layers from the server outwards. Each layer has
 * instances, such as the servers. A list that a function gives lasts as long as the communicator,
 * except a list of links.
 */

#ifndef OXCCL_HCCL_RANK_GRAPH_H
#define OXCCL_HCCL_RANK_GRAPH_H

#include "hccl_res.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    COMM_TOPO_RESERVED = -1,
    COMM_TOPO_CLOS = 0,
    COMM_TOPO_1DMESH = 1,
    COMM_TOPO_910_93 = 2,
    COMM_TOPO_310P = 3,
    COMM_TOPO_A2AXSERVER = 4,
    COMM_TOPO_CUSTOM = 5
} CommTopo;

typedef enum {
    ENDPOINT_ATTR_INVALID = -1,
    ENDPOINT_ATTR_BW_COEFF = 0,
    ENDPOINT_ATTR_DIE_ID = 1,
    ENDPOINT_ATTR_LOCATION = 2
} EndpointAttr;

typedef struct {
    CommAbiHeader header;
    EndpointDesc srcEndpointDesc, dstEndpointDesc;
    union {
        uint8_t raws[128];
        __extension__ struct {
            CommProtocol linkProtocol;
            uint8_t hop;
        };
    } linkAttr;
} CommLink;

/* Initialises `count` links: each has one hop, and its other fields are unset. */
static inline HcclResult CommLinkInit(CommLink *links, uint32_t count) {
    for (uint32_t i = 0; links && i < count; i++) {
        oxcclRecordInit(&links[i], sizeof *links, 0xff, 0x0f0e0f0f);
        links[i].linkAttr.hop = 1;
    }
    return links ? HCCL_SUCCESS : HCCL_E_PTR;
}

/* Gives the layers' numbers. */
HcclResult HcclRankGraphGetLayers(HcclComm comm, uint32_t **netLayers, uint32_t *num);

/* Give the ranks of the caller's instance, how many they are, and how it is wired. */
HcclResult HcclRankGraphGetRanksByLayer(HcclComm comm, uint32_t netLayer, uint32_t **ranks,
                                        uint32_t *num);
HcclResult HcclRankGraphGetRankSizeByLayer(HcclComm comm, uint32_t netLayer, uint32_t *rankNum);
HcclResult HcclRankGraphGetTopoTypeByLayer(HcclComm comm, uint32_t netLayer, CommTopo *topoType);

/* Gives the number of ranks in each instance. */
HcclResult HcclRankGraphGetInstSizeListByLayer(HcclComm comm, uint32_t netLayer, uint32_t **sizes,
                                               uint32_t *num);

/* Gives the links between two ranks, which may be none. The next call writes over them. */
HcclResult HcclRankGraphGetLinks(HcclComm comm, uint32_t netLayer, uint32_t srcRank,
                                 uint32_t dstRank, CommLink **links, uint32_t *num);

/* The caller's instance is one topology instance, number 0. */
HcclResult HcclRankGraphGetTopoInstsByLayer(HcclComm comm, uint32_t netLayer, uint32_t **topoInsts,
                                            uint32_t *num);
HcclResult HcclRankGraphGetTopoType(HcclComm comm, uint32_t netLayer, uint32_t topoInstId,
                                    CommTopo *topoType);
HcclResult HcclRankGraphGetRanksByTopoInst(HcclComm comm, uint32_t netLayer, uint32_t topoInstId,
                                           uint32_t **ranks, uint32_t *num);

/*
 * The caller has an endpoint in the instance for each protocol. On entry descNum is the room in the
 * array, and on return the number written.
 */
HcclResult HcclRankGraphGetEndpointNum(HcclComm comm, uint32_t netLayer, uint32_t topoInstId,
                                       uint32_t *num);
HcclResult HcclRankGraphGetEndpointDesc(HcclComm comm, uint32_t netLayer, uint32_t topoInstId,
                                        uint32_t *descNum, EndpointDesc *endpointDesc);

/* Gives a uint32_t: every endpoint has a coefficient of 1, and is on die 0 of a device. */
HcclResult HcclRankGraphGetEndpointInfo(HcclComm comm, uint32_t rankId,
                                        const EndpointDesc *endpointDesc, EndpointAttr endpointAttr,
                                        uint32_t infoLen, void *info);

#ifdef __cplusplus
}
#endif

#endif
