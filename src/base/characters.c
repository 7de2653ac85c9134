#include "base/characters.h"

size_t utf8_decode(const char *string, uint32_t *code)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)string;
    *code = bytes[0];
    if (*code < 0x80)
        return 1;
    if (*code < 0xc0 || *code >= 0xf8)
        return 0;
    size_t length = *code < 0xe0 ? 2 : *code < 0xf0 ? 3 : 4;
    *code &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (bytes[i] & 0x3f);
    }
    bool surrogate = *code >= 0xd800 && *code < 0xe000;
    return *code < least[length] || *code > 0x10ffff || surrogate ? 0 : length;
}

bool is_control_character(uint32_t code)
{
    return code < ' ' || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

size_t replace_unsafe_characters(char *string)
{
    char *to = string;
    for (const char *from = string; *from;) {
        uint32_t code;
        size_t length = utf8_decode(from, &code);
        if (length && !is_control_character(code)) {
            while (length--)
                *to++ = *from++;
        } else {
            from += length ? length : 1;
            *to++ = '?';
        }
    }
    *to = '\0';
    return (size_t)(to - string);
}
