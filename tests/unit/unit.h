// cmocka, after the headers that it expects to come first.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define UNIT_TEST(name) static void name(void **state __attribute__((unused)))
#define END_OF(array) ((array) + sizeof(array) / sizeof *(array))
