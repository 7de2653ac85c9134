/* member [LOG]: a server for the tests, the benchmark and the demo of sharing. Its stderr is appended to LOG.
 *
 * It answers each line of stdin with the command's figures if it has any, and otherwise with "ok" or "out of
 * memory". Any other error, and any wrong byte, ends it. Sizes are in MiB. */
#include "model.h"
#include "nvml_abi.h"
#include "scenario.h"
#include "sim.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int nvmlDeviceGetMemoryInfo(nvml_device device, struct nvml_memory *memory);

/* Of the command that is running. */
static struct arguments {
    size_t first, second;
    char word[16];
} arguments;

static CUcontext context;
static CUdeviceptr scratch;
static CUstream side_stream;
static uint32_t *flag;

static struct {
    pthread_t thread;
    unsigned step_ms;
    bool trains;
    atomic_bool must_end;
    atomic_uint steps;
    double longest_step;
} loop;

static void answer(CUresult result)
{
    if (result != CUDA_ERROR_OUT_OF_MEMORY)
        CHECK(result);
    say(result ? "out of memory" : "ok");
}

static void for_each_block(void (*function)(size_t index))
{
    for (size_t i = 0; i < model_block_count(); i++)
        function(i);
}

/* start [DEVICE]: the commands that follow are for that device. */
static void start(void)
{
    CUresult result = model_use_device((CUdevice)arguments.first);
    if (!result)
        CHECK(cuCtxGetCurrent(&context));
    /* On the host, so that a member without a model has nothing to move. */
    if (!result && !scratch)
        CHECK(cuMemAllocHost((void **)&scratch, KIB));
    answer(result);
}

/* take SIZE BLOCK_SIZE KIND */
static void take(void)
{
    answer(model_grow(arguments.word, arguments.first * MIB, arguments.second * MIB));
}

/* take_afar SIZE DEVICE KIND: from the pool or by VMM, on another device than the current context's. */
static void take_afar(void)
{
    const size_t size = arguments.first * MIB;
    const CUmemAllocationProp properties = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = (int)arguments.second}};
    answer(strcmp(arguments.word, "pool") == 0
               ? cuMemAllocFromPoolAsync(&(CUdeviceptr){0}, size, default_pool(properties.location.id), NULL)
               : cuMemCreate(&(CUmemGenericAllocationHandle){0}, size, &properties, 0));
}

static void drop(void)
{
    model_drop();
    say("ok");
}

static void check(void)
{
    for_each_block(model_check_block);
    say("ok");
}

static void change(void)
{
    for_each_block(model_change_block);
    answer(cuCtxSynchronize());
}

/* Gives the seconds that it took. */
static void request(void)
{
    double began = seconds_now();
    for_each_block(model_check_end_of_block);
    say("%.4f", seconds_now() - began);
}

static void array(void)
{
    CUarray made;
    CUDA_ARRAY_DESCRIPTOR shape = {16 * KIB, arguments.first * 16, CU_AD_FORMAT_UNSIGNED_INT32, 1};
    answer(cuArrayCreate(&made, &shape));
}

/* Launches a graph that allocates this much. */
static void graph(void)
{
    CUdeviceptr block;
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(cuMemAllocAsync(&block, arguments.first * MIB, stream));
    CHECK(launch_fill(&kernels, stream, block, 1, 1));
    CHECK(cuMemFreeAsync(block, stream));
    CUresult result = cuGraphLaunch(finish_capture(stream), stream);
    answer(result ? result : cuStreamSynchronize(stream));
}

static CUresult launch_configured(CUfunction kernel, uint32_t value)
{
    const CUlaunchConfig shape = {
        .gridDimX = 1, .gridDimY = 1, .gridDimZ = 1, .blockDimX = 1, .blockDimY = 1, .blockDimZ = 1};
    void *parameters[] = {&scratch, &(uint64_t){1}, &value, &(uint64_t){0}};
    return cuLaunchKernelEx(&shape, kernel, parameters, NULL);
}

/* large_frame [0 0 configured]: a launch that grows local memory by gigabytes. */
static void large_frame(void)
{
    const uint32_t value = 7;
    /* Also because the first work after a pause does without the gate's shortcuts. */
    CHECK(cuMemsetD32(scratch, 0, 1));
    CUresult result = *arguments.word ? launch_configured(kernels.fill_with_large_frame, value)
                                      : launch_fill_with_large_frame(&kernels, NULL, scratch, 1, value);
    if (!result)
        EXPECT_FILLED(scratch, 1, value);
    answer(result);
}

static void read_stack_limit(void)
{
    size_t limit;
    CHECK(cuCtxGetLimit(&limit, CU_LIMIT_STACK_SIZE));
    say("%zu", limit);
}

static void stack_limit(void)
{
    answer(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, arguments.first));
}

static void streams(void)
{
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < arguments.first && !result; i++)
        result = cuStreamCreate(&(CUstream){NULL}, CU_STREAM_NON_BLOCKING);
    answer(result);
}

static void idle_pool(void)
{
    leave_idle(default_pool(0), arguments.first * MIB, NULL);
    answer(cuCtxSynchronize());
}

static void allocate_on_thread(unsigned index)
{
    CHECK(cuCtxSetCurrent(context));
    CUdeviceptr block = plain_block(arguments.second * MIB);
    CHECK(launch_fill(&kernels, NULL, block, KIB, index));
    EXPECT_FILLED(block, KIB, index);
}

/* threads COUNT SIZE: each allocates at the same time. */
static void threads(void)
{
    run_threads(arguments.first, allocate_on_thread);
    say("ok");
}

/* free_memory [NVML_INDEX]: gives what is free by cuMemGetInfo, and by both versions of NVML's call. */
static void free_memory(void)
{
    nvml_device device;
    struct nvml_memory first;
    struct nvml_memory_v2 second = {.version = NVML_MEMORY_V2};
    EXPECT_EQ(FROM_NVML(nvmlInit_v2)(), NVML_OK);
    EXPECT_EQ(FROM_NVML(nvmlDeviceGetHandleByIndex_v2)((unsigned)arguments.first, &device), NVML_OK);
    EXPECT_EQ(FROM_NVML(nvmlDeviceGetMemoryInfo)(device, &first), NVML_OK);
    EXPECT_EQ(FROM_NVML(nvmlDeviceGetMemoryInfo_v2)(device, &second), NVML_OK);
    EXPECT_EQ(first.free + first.used, first.total);
    say("%zu %llu %llu", free_device_bytes() / MIB, first.free / MIB, second.free / MIB);
}

/* fail_wait N [ERROR]: the shim's Nth synchronize from now fails, on the simulated driver; 0 for none. */
static void fail_wait(void)
{
    static struct sim_fault fault = {.call = "cuCtxSynchronize", .thread = "vacate"};
    fault.nth = (unsigned)arguments.first;
    fault.error = (CUresult)arguments.second;
    SIM(sim_inject)(fault.nth ? &fault : NULL);
    say("ok");
}

static void lose_descriptors(void)
{
    forbid_descriptors();
    say("ok");
}

static void host_memory(void)
{
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = HOST_LOCATION};
    answer(cuMemCreate(&(CUmemGenericAllocationHandle){0}, arguments.first * MIB, &properties, 0));
}

static void green_context(void)
{
    green_stream();
    say("ok");
}

static void begin_capture(void)
{
    side_stream = new_stream(CU_STREAM_NON_BLOCKING);
    CHECK(cuStreamBeginCapture(side_stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    answer(launch_fill(&kernels, side_stream, scratch, 1, 5));
}

static void end_capture(void)
{
    CHECK(cuGraphLaunch(finish_capture(side_stream), side_stream));
    CHECK(cuStreamSynchronize(side_stream));
    EXPECT_FILLED(scratch, 1, 5);
    say("ok");
}

static void begin_kernel(void)
{
    flag = new_flag();
    side_stream = new_stream(CU_STREAM_NON_BLOCKING);
    answer(launch_fill_after_flag(&kernels, side_stream, scratch, 1, 6, flag));
}

/* The kernel ends only after a call, which a gate that waits for the kernel must let through. */
static void end_kernel(void)
{
    CHECK(cuEventDestroy(new_event()));
    raise_flag(flag);
    CHECK(cuStreamSynchronize(side_stream));
    EXPECT_FILLED(scratch, 1, 6);
    say("ok");
}

static void *run_loop(void *unused)
{
    CHECK(cuCtxSetCurrent(context));
    do {
        double began = seconds_now();
        CHECK(launch_fill_after_delay(&kernels, NULL, scratch + 4, 1, loop.steps, loop.step_ms));
        if (loop.trains) {
            model_check_block(loop.steps % model_block_count());
            model_change_block(loop.steps % model_block_count());
        }
        EXPECT_FILLED(scratch + 4, 1, loop.steps);
        double seconds = seconds_now() - began;
        loop.longest_step = seconds > loop.longest_step ? seconds : loop.longest_step;
        loop.steps++;
    } while (!loop.must_end);
    return unused;
}

/* busy MILLISECONDS [0 train]: a thread runs kernels of that length until "rest". Training also checks and
 * changes a block at each step. */
static void busy(void)
{
    loop = (__typeof__(loop)){.step_ms = arguments.first, .trains = *arguments.word};
    EXPECT_EQ(pthread_create(&loop.thread, NULL, run_loop, NULL), 0);
    say("ok");
}

static void steps(void)
{
    say("%u", loop.steps);
}

/* Gives the steps, and the seconds of the longest. */
static void rest(void)
{
    loop.must_end = true;
    pthread_join(loop.thread, NULL);
    say("%u %.4f", loop.steps, loop.longest_step);
}

/* Gives the seconds of one copy of this much from pinned memory: alone, and beside as much going the other
 * way. */
static void pinned_copy(void)
{
    char *pinned;
    const size_t size = arguments.first * MIB, piece = size < GIB ? size : GIB;
    CUdeviceptr block = plain_block(2 * piece);
    CUstream in = new_stream(CU_STREAM_NON_BLOCKING), out = new_stream(CU_STREAM_NON_BLOCKING);
    CHECK(cuMemAllocHost((void **)&pinned, 2 * piece));
    CHECK(cuMemcpyDtoH(pinned, block, 2 * piece));
    double seconds[2];
    for (int both_ways = 0; both_ways < 2; both_ways++) {
        double began = seconds_now();
        for (size_t done = 0; done < size; done += piece) {
            CHECK(cuMemcpyHtoDAsync(block, pinned, piece, in));
            if (both_ways)
                CHECK(cuMemcpyDtoHAsync(pinned + piece, block + piece, piece, out));
        }
        CHECK(cuCtxSynchronize());
        seconds[both_ways] = seconds_now() - began;
    }
    say("%.4f %.4f", seconds[0], seconds[1]);
}

#define COMMAND(function)                                                                                    \
    {                                                                                                        \
#function, function                                                                                  \
    }

static const struct command {
    const char *name;
    void (*run)(void);
} commands[] = {
    COMMAND(start),         COMMAND(take),
    COMMAND(take_afar),     COMMAND(drop),
    COMMAND(check),         COMMAND(change),
    COMMAND(request),       COMMAND(array),
    COMMAND(graph),         COMMAND(large_frame),
    COMMAND(stack_limit),   COMMAND(streams),
    COMMAND(idle_pool),     COMMAND(threads),
    COMMAND(free_memory),   COMMAND(green_context),
    COMMAND(begin_capture), COMMAND(end_capture),
    COMMAND(begin_kernel),  COMMAND(end_kernel),
    COMMAND(busy),          COMMAND(steps),
    COMMAND(rest),          COMMAND(pinned_copy),
    COMMAND(fail_wait),     COMMAND(lose_descriptors),
    COMMAND(host_memory),   COMMAND(read_stack_limit),
};

int main(int argc, char **argv)
{
    if (argc > 1)
        EXPECT_EQ(dup2(open(argv[1], O_WRONLY | O_APPEND | O_CLOEXEC), STDERR_FILENO), STDERR_FILENO);
    CHECK(cuInit(0));
    for (const char *line; (line = hear());) {
        char name[32] = "";
        arguments = (struct arguments){0};
        /* NOLINTNEXTLINE(cert-err34-c): only the tests write these lines. */
        sscanf(line, "%31s %zu %zu %15s", name, &arguments.first, &arguments.second, arguments.word);
        const struct command *command = commands;
        while (strcmp(command->name, name) != 0)
            EXPECT(++command < commands + COUNT_OF(commands));
        command->run();
    }
    return 0;
}
