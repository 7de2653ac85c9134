#include "frameworks/holders/autograd.h"

#include "base/clock.h"
#include "base/units.h"
#include "frameworks/holders/peek.h"

#include <stdlib.h>
#include <string.h>

enum kind {
    KIND_OTHER = 1,
    KIND_STORAGE,
    KIND_TENSOR,
    KIND_TENSOR_HISTORY,
    KIND_NODE,
    KIND_PYTHON_NODE,
};

// Places and sizes in words. A field is looked for in a range, since releases move it by one or two.
enum {
    WORD = sizeof(uintptr_t),
    FIRST_FIELD = 2, // after the virtual functions and the counts
    HEAD_SIZE = 8,
    FIRST_EDGES = 10,
    LAST_EDGES = 14,
    SMALLEST_NODE = 32,
    LARGEST_NODE = 160,
    CONTEXT_SIZE = 40,
    LONGEST_VECTOR = 4096,
    MOST_BASES = 8,
};

// Those that are missing read as 0.
static void copy_words(uintptr_t address, uintptr_t *words, size_t count)
{
    size_t copied = address % WORD ? 0 : peek(address, words, count * WORD);
    memset((char *)words + copied, 0, count * WORD - copied);
}

static uintptr_t word_at(uintptr_t address)
{
    uintptr_t word;
    copy_words(address, &word, 1);
    return word;
}

struct name {
    char text[96];
};

static struct name name_at(uintptr_t address)
{
    struct name name = {""};
    peek(address, name.text, sizeof name.text - 1);
    return name;
}

// As the Itanium C++ ABI lays out std::type_info.
static enum kind kind_of_type(uintptr_t type)
{
    static const char *const names[] = {
        [KIND_STORAGE] = "N3c1011StorageImplE",
        [KIND_TENSOR] = "N3c1010TensorImplE",
        [KIND_TENSOR_HISTORY] = "N5torch8autograd12AutogradMetaE",
        [KIND_NODE] = "N5torch8autograd4NodeE",
        [KIND_PYTHON_NODE] = "N5torch8autograd6PyNodeE",
    };
    for (unsigned bases = 0; type && bases < MOST_BASES; bases++) {
        uintptr_t words[4];
        copy_words(type, words, 4);
        struct name name = name_at(words[1]), inheritance = name_at(word_at(word_at(words[0] - WORD) + WORD));
        for (enum kind kind = KIND_STORAGE; kind <= KIND_PYTHON_NODE; kind++)
            if (strcmp(name.text, names[kind]) == 0)
                return kind;
        type = strstr(inheritance.text, "__si_class")    ? words[2]
               : strstr(inheritance.text, "__vmi_class") ? words[3]
                                                         : 0;
    }
    return KIND_OTHER;
}

static enum kind read_object(struct autograd_reader *reader, uintptr_t address, uintptr_t *words,
                             size_t count)
{
    copy_words(address, words, count);
    void **known = words[0] ? map_at(&reader->classes, words[0], 0) : NULL;
    if (known && !*known)
        *known = (void *)kind_of_type(word_at(words[0] - WORD));
    return known ? (enum kind)(uintptr_t)*known : KIND_OTHER;
}

// The first object of that class which one of the head's fields points to. Its own head is left in `found`.
static bool read_field(struct autograd_reader *reader, const uintptr_t head[HEAD_SIZE], size_t from,
                       size_t to, enum kind kind, uintptr_t found[HEAD_SIZE])
{
    for (size_t i = from; i <= to; i++)
        if (read_object(reader, head[i], found, HEAD_SIZE) == kind)
            return true;
    return false;
}

static bool read_memory(struct autograd_reader *reader, uintptr_t object, enum held_route route)
{
    uintptr_t head[HEAD_SIZE], storage[HEAD_SIZE];
    enum kind kind = read_object(reader, object, head, HEAD_SIZE);
    const uintptr_t *fields = kind == KIND_STORAGE ? head : NULL;
    if (kind == KIND_TENSOR && read_field(reader, head, FIRST_FIELD, FIRST_FIELD + 1, KIND_STORAGE, storage))
        fields = storage;
    if (fields && !reader->found(fields[FIRST_FIELD], route, reader->argument))
        reader->found(fields[FIRST_FIELD + 1], route, reader->argument);
    return kind == KIND_STORAGE || kind == KIND_TENSOR;
}

bool autograd_read_memory(struct autograd_reader *reader, uintptr_t object)
{
    return read_memory(reader, object, HELD_DIRECTLY);
}

static void add_pending(struct autograd_reader *reader, uintptr_t node)
{
    void **seen = node >> 16 ? map_at(&reader->nodes, node, 0) : NULL;
    if (!seen || *seen)
        return;
    *seen = reader;
    if (reader->pending_count == reader->capacity) {
        uintptr_t *pending = reallocarray(reader->pending, 2 * reader->capacity + 64, WORD);
        if (!pending)
            return;
        reader->pending = pending;
        reader->capacity = 2 * reader->capacity + 64;
    }
    reader->pending[reader->pending_count++] = node;
}

// The words in a std::vector, or 0 if these three don't look like one.
static size_t vector_length(const uintptr_t *fields)
{
    bool is_plausible = fields[0] >> 16 && fields[0] < fields[1] && fields[1] <= fields[2] &&
                        fields[2] - fields[0] < 16 * MIB && (fields[0] | fields[1] | fields[2]) % WORD == 0;
    return is_plausible ? smaller((fields[1] - fields[0]) / WORD, LONGEST_VECTOR) : 0;
}

// A SavedVariable starts with its tensor and an empty shared pointer.
static void read_saved(struct autograd_reader *reader, const uintptr_t *words, size_t count)
{
    for (size_t i = 0; i + 2 < count; i++)
        if (words[i] && !words[i + 1] && !words[i + 2])
            read_memory(reader, words[i], HELD_BY_GRAPH);
}

static void read_saved_fields(struct autograd_reader *reader, const uintptr_t *fields, size_t count)
{
    read_saved(reader, fields, count);
    uintptr_t items[LONGEST_VECTOR];
    for (size_t i = 0, length; i + 2 < count; i++) {
        if ((length = vector_length(fields + i))) {
            copy_words(fields[i], items, length);
            read_saved(reader, items, length);
        }
    }
}

// What follows a node is another's. glibc's malloc puts the size before it, and others put equals side by
// side.
static size_t size_of_node(struct autograd_reader *reader, uintptr_t node, const uintptr_t *words)
{
    size_t size = word_at(node - WORD) / (2 * WORD) * 2 - 1;
    if (size >= SMALLEST_NODE && size <= LARGEST_NODE)
        return size;
    for (size = SMALLEST_NODE; size < LARGEST_NODE; size++) {
        void **known = words[size] ? map_at(&reader->classes, words[size], 0) : NULL;
        if (known && (uintptr_t)*known > KIND_OTHER)
            break;
    }
    return size;
}

// A function that is written in Python, or compiled, keeps them in its context. That class is named after it.
static void read_context(struct autograd_reader *reader, const uintptr_t *fields, size_t count)
{
    enum {
        TYPE_NAME = 24
    };
    uintptr_t context[CONTEXT_SIZE];
    while (count--) {
        copy_words(fields[count], context, CONTEXT_SIZE);
        if (context[1] && strstr(name_at(word_at(context[1] + TYPE_NAME)).text, "Backward")) {
            read_saved_fields(reader, context, CONTEXT_SIZE);
            return;
        }
    }
}

static void read_node(struct autograd_reader *reader, uintptr_t node)
{
    uintptr_t words[LARGEST_NODE], edges[LONGEST_VECTOR];
    enum kind kind = read_object(reader, node, words, LARGEST_NODE);
    size_t at = FIRST_EDGES;
    while (at <= LAST_EDGES && !vector_length(words + at))
        at++;
    if (kind < KIND_NODE || at > LAST_EDGES)
        return;
    size_t length = vector_length(words + at);
    copy_words(words[at], edges, length);
    while (length--)
        add_pending(reader, edges[length]);
    at += 3;
    (kind == KIND_NODE ? read_saved_fields : read_context)(reader, words + at,
                                                           size_of_node(reader, node, words) - at);
}

bool autograd_read_graph(struct autograd_reader *reader, uintptr_t tensor, uint64_t deadline)
{
    enum {
        GRADIENT = 5, // after a std::string
        NODE
    };
    uintptr_t head[HEAD_SIZE], history[HEAD_SIZE];
    if (read_object(reader, tensor, head, HEAD_SIZE) == KIND_TENSOR &&
        read_field(reader, head, FIRST_FIELD + 1, FIRST_FIELD + 2, KIND_TENSOR_HISTORY, history)) {
        read_memory(reader, history[GRADIENT], HELD_AS_GRADIENT);
        add_pending(reader, history[NODE]);
    }
    while (clock_now() < deadline) {
        if (!reader->pending_count)
            return true;
        read_node(reader, reader->pending[--reader->pending_count]);
    }
    reader->pending_count = 0;
    return false;
}

void autograd_close(struct autograd_reader *reader)
{
    map_free(&reader->classes, NULL);
    map_free(&reader->nodes, NULL);
    free(reader->pending);
}
