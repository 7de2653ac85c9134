// Runs a fuzz target on the files that its arguments name, without libFuzzer.
#include "report/text.h"
#include "target.h"

#include <fcntl.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        struct text input = {0};
        int file = open(argv[i], O_RDONLY);
        REQUIRE(file >= 0 && text_read(&input, file, SIZE_MAX));
        LLVMFuzzerTestOneInput((const uint8_t *)input.data, input.length);
        text_free(&input);
        close(file);
    }
    printf("%d inputs\n", argc - 1);
    return 0;
}
