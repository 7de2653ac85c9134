/* faults sleep|wake once|repeating|no-room N|CALL [copiers|copies|unpacked]
 *
 * Fails the shim's Nth driver call of a sleep or a wake, or its first of that name, and says "CALL survived"
 * or "CALL lost". CALL is "nothing" if there were fewer calls. With "copiers" only the calls of the extra
 * copy threads count, and with "copies" only copies to the host. With "unpacked" the mover has no kernels. */
#include "sim.h"
#include "sleeper.h"

#include <stdlib.h>

/* The first sleep that moves memory loads it, unless the fault prevents that. */
#define MOVERS_KERNEL (4 * MIB)

static struct sim_fault fault;

static void sleep_with_fault(void)
{
    struct vacate_result result;
    SIM(sim_inject)(&fault);
    enum vacate_status status = vacate_sleep(&result);
    /* Or it would hit the wake, which has a sweep of its own. */
    if (!SIM(sim_fired)())
        SIM(sim_inject)(NULL);
    EXPECT(status == VACATE_DONE || SIM(sim_fired)());
    EXPECT(result.message[0]);
    if (status == VACATE_DONE)
        EXPECT(is_asleep());
}

/* The calls that are put off meanwhile are part of the wake too. */
static void sleep_before_fault(void)
{
    CUdeviceptr pooled = pool_block(MIB, NULL);
    CUevent event = new_event();
    fall_asleep();
    CHECK(cuMemFreeAsync(pooled, NULL));
    CHECK(cuEventDestroy(event));
    SIM(sim_inject)(&fault);
}

static void expect_calls_to_fail(const struct model *model)
{
    uint32_t word;
    CUdeviceptr block;
    for (size_t i = 0; i < COUNT_OF(model->blocks); i++)
        EXPECT(cuMemcpyDtoH(&word, model->blocks[i].start, sizeof word) != CUDA_SUCCESS);
    EXPECT(cuMemAlloc(&block, MIB) != CUDA_SUCCESS);
    EXPECT(cuCtxSynchronize() != CUDA_SUCCESS);
    EXPECT_EQ(vacate_wake(0, NULL), VACATE_FAILED);
}

static void expect_full_recovery(struct model *model, size_t held_before)
{
    use_model(model);
    size_t growth = device_bytes_used() - held_before;
    EXPECT(growth == 0 || growth == MOVERS_KERNEL);
    fall_asleep();
    use_model(model);
}

static void spoil_kernels(struct model *model)
{
    SIM(sim_inject)(&(struct sim_fault){.call = "cuModuleLoadData", .repeat = true});
    fall_asleep();
    use_model(model);
    EXPECT(SIM(sim_fired)());
}

int main(int argc, char **argv)
{
    EXPECT(argc == 4 || argc == 5);
    const char *scope = argc == 5 ? argv[4] : "";
    bool in_copiers = strcmp(scope, "copiers") == 0;
    fault.thread = in_copiers ? "vacate-copy" : "vacate";
    fault.repeat = strcmp(argv[2], "once") != 0;
    fault.error = strcmp(argv[2], "no-room") == 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN;
    fault.nth = (unsigned)strtoul(argv[3], NULL, 10);
    fault.call = !fault.nth ? argv[3] : strcmp(scope, "copies") == 0 ? "cuMemcpyDtoHAsync" : NULL;

    /* Bytes are what a run costs. A copy of two pieces takes every step, but gets no second thread. */
    struct model model = load_model_with((in_copiers ? 13 : 3) * MIB);
    if (strcmp(scope, "unpacked") == 0)
        spoil_kernels(&model);
    size_t held_before = device_bytes_used();
    if (strcmp(argv[1], "sleep") == 0)
        sleep_with_fault();
    else
        sleep_before_fault();

    /* A call would rightly wait for as long as there is no room. */
    if (fault.error == CUDA_ERROR_OUT_OF_MEMORY) {
        vacate_wake(1, NULL);
        SIM(sim_inject)(NULL);
    }
    CUstream stream;
    bool survived = cuStreamCreate(&stream, 0) == CUDA_SUCCESS;
    SIM(sim_inject)(NULL);
    if (survived)
        expect_full_recovery(&model, held_before);
    else
        expect_calls_to_fail(&model);
    const char *call = SIM(sim_fired)();
    say("%s %s", call ? call : "nothing", survived ? "survived" : "lost");
    return 0;
}
