// The wrappers of copies, and of peer access. They matter only to a process with contexts on several GPUs.
#pragma once

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

// peer_access.c
CUresult hook_enable_peer(CUcontext peer, unsigned flags);
CUresult hook_disable_peer(CUcontext peer);

// copies.c. A form that blocks has the same hook as its twin, and ignores the stream's register.
CUresult hook_copy(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream);
CUresult hook_copy_to_device(CUdeviceptr target, const void *source, size_t size, CUstream stream);
CUresult hook_copy_to_host(void *target, CUdeviceptr source, size_t size, CUstream stream);
CUresult hook_copy_to_array(CUarray target, size_t offset, CUdeviceptr source, size_t size);
CUresult hook_copy_from_array(CUdeviceptr target, CUarray source, size_t offset, size_t size);
CUresult hook_copy_2d(const CUDA_MEMCPY2D *copy, CUstream stream);
CUresult hook_copy_3d(const CUDA_MEMCPY3D *copy, CUstream stream);

// CUmemcpyAttributes, which headers before 12.8 lack.
struct copy_attributes {
    int source_order;
    CUmemLocation hints[2];
    unsigned flags;
};
CUresult hook_copy_with_attributes(CUdeviceptr target, CUdeviceptr source, size_t size,
                                   struct copy_attributes *attributes, CUstream stream);
CUresult hook_copy_batch(CUdeviceptr *targets, CUdeviceptr *sources, size_t *sizes, size_t count,
                         struct copy_attributes *attributes, size_t *firsts, size_t attribute_count,
                         size_t *failed, CUstream stream);
CUresult hook_copy_batch_v2(CUdeviceptr *targets, CUdeviceptr *sources, size_t *sizes, size_t count,
                            struct copy_attributes *attributes, size_t *firsts, size_t attribute_count,
                            CUstream stream);

// The stream is explicit. If the copy needs the peer form, it is now in it.
bool copy_needs_peer_form(CUDA_MEMCPY3D_PEER *copy, CUstream stream);
// Returns false to leave the copy to the server's call. Of its attributes, only the order is more than a
// hint.
bool copy_as_peer_in_order(CUDA_MEMCPY3D_PEER copy, int source_order, CUstream stream, CUresult *result);

// box_copies.c
struct box_copy;
CUresult hook_copy_box(struct box_copy *box, unsigned long long flags, CUstream stream);
CUresult hook_copy_boxes(size_t count, struct box_copy *boxes, size_t *failed, unsigned long long flags,
                         CUstream stream);
CUresult hook_copy_boxes_v2(size_t count, struct box_copy *boxes, unsigned long long flags, CUstream stream);

// graph_copies.c
struct node_parameters;
CUresult hook_add_copy_node(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                            const CUDA_MEMCPY3D *copy, CUcontext context);
CUresult hook_set_copy_node(CUgraphNode node, const CUDA_MEMCPY3D *copy);
CUresult hook_set_copy_in_instance(CUgraphExec instance, CUgraphNode node, const CUDA_MEMCPY3D *copy,
                                   CUcontext context);
CUresult hook_add_node(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                       struct node_parameters *parameters);
CUresult hook_add_node_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, const void *edges,
                          size_t count, struct node_parameters *parameters);
CUresult hook_set_node(CUgraphNode node, struct node_parameters *parameters);
CUresult hook_set_node_in_instance(CUgraphExec instance, CUgraphNode node,
                                   struct node_parameters *parameters);
