/* A server that is linked to a function which the shim's headers lacked, so that its calls pass no gate. */
#include "sim.h"
#include "sleeper.h"

int main(void)
{
    uint64_t sum;
    struct model model = load_model();
    expect_refusal("linked to cuFutureEntryPoint");
    CHECK(cuFutureEntryPoint(&sum, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1));
    EXPECT_EQ(sum, 16);
    use_model(&model);
    return 0;
}
