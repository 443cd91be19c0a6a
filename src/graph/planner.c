/* Greedy by size: the largest buffers go first, each into the lowest gap that its lifetime leaves.
 *
 * Comparing a buffer with every one placed before it is quadratic, since a deep model keeps most of its
 * activations at once. So the bytes in use are kept in a segment tree over the steps, with adjacent ranges
 * merged: the activations of a thousand layers are then a few ranges.
 *
 *     node      1                A lifetime is cut into the fewest whole nodes: steps 1 to 3 are 5 and 3.
 *           2       3            A buffer is live together with those that are live sometime in one of these
 *         4   5   6   7          nodes, or throughout a node above them.
 *     step 0  1   2   3
 */
#include "src/graph/planner.h"

#include "kernels/scalar.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_LEVELS = 32 };

typedef struct {
    int64_t begin, end;
} range;

/* Ranges in rising order, none touching the next. They lie in the tree's store, from index `at` on. */
typedef struct {
    int64_t at;
    int count, capacity;
} range_set;

typedef struct {
    range_set throughout; /* of the buffers whose lifetimes have this node as one of their parts */
    range_set sometime;   /* of those, and of the buffers that have a part below this node */
} tree_node;

typedef struct {
    tree_node *nodes;
    int64_t leaves;
    range *store;
    int64_t stored, capacity;
} usage_tree;

/* The whole nodes that make up a lifetime, and the nodes above them, which it covers only in part. */
typedef struct {
    tree_node *parts[2 * MOST_LEVELS], *above[2 * MOST_LEVELS];
    int part_count, above_count;
} lifetime;

static void add_if_partly_covered(const usage_tree *tree, const mpd_buffer *buffer, int64_t step, int level,
                                  lifetime *nodes) {
    const int64_t first = step >> level << level, last = first + ((int64_t)1 << level) - 1;
    if (first < buffer->first || last > buffer->last)
        nodes->above[nodes->above_count++] = &tree->nodes[(tree->leaves + step) >> level];
}

static void cut_lifetime(const usage_tree *tree, const mpd_buffer *buffer, lifetime *nodes) {
    nodes->part_count = nodes->above_count = 0;
    for (int64_t low = tree->leaves + buffer->first, end = tree->leaves + buffer->last + 1; low < end;
         low /= 2, end /= 2) {
        if (low % 2)
            nodes->parts[nodes->part_count++] = &tree->nodes[low++];
        if (end % 2)
            nodes->parts[nodes->part_count++] = &tree->nodes[--end];
    }
    for (int level = 1; tree->leaves >> level > 0; level++) {
        add_if_partly_covered(tree, buffer, buffer->first, level, nodes);
        if (buffer->first >> level != buffer->last >> level)
            add_if_partly_covered(tree, buffer, buffer->last, level, nodes);
    }
}

/* The index of the first range that ends above `offset`, or the count. */
static int first_above(const usage_tree *tree, const range_set *set, int64_t offset) {
    int low = 0, high = set->count;
    while (low < high) {
        const int middle = low + (high - low) / 2;
        if (tree->store[set->at + middle].end > offset)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* Moves a full set to the end of the store, with twice the room. */
static bool grow(usage_tree *tree, range_set *set) {
    const int capacity = set->capacity ? 2 * set->capacity : 1;
    if (tree->stored + capacity > tree->capacity) {
        const int64_t larger = 2 * (tree->stored + capacity);
        range *store = realloc(tree->store, (size_t)larger * sizeof *store);
        if (!store)
            return false;
        tree->store = store;
        tree->capacity = larger;
    }
    memcpy(tree->store + tree->stored, tree->store + set->at, (size_t)set->count * sizeof(range));
    *set = (range_set){tree->stored, set->count, capacity};
    tree->stored += capacity;
    return true;
}

/* Returns false when memory runs out. */
static bool insert(usage_tree *tree, range_set *set, range added) {
    const int first = first_above(tree, set, added.begin - 1);
    int end = first;
    for (; end < set->count && tree->store[set->at + end].begin <= added.end; end++) {
        const range touched = tree->store[set->at + end];
        added = (range){mpd_min(added.begin, touched.begin), mpd_max(added.end, touched.end)};
    }
    if (end == first && set->count == set->capacity && !grow(tree, set))
        return false;
    range *ranges = tree->store + set->at;
    if (end != first + 1)
        memmove(ranges + first + 1, ranges + end, (size_t)(set->count - end) * sizeof *ranges);
    ranges[first] = added;
    set->count += first + 1 - end;
    return true;
}

/* The lowest offset from `offset` on at which the set leaves `bytes` free. */
static int64_t gap_in(const usage_tree *tree, const range_set *set, int64_t offset, int64_t bytes) {
    const range *ranges = tree->store + set->at;
    for (int i = first_above(tree, set, offset); i < set->count && ranges[i].begin < offset + bytes; i++)
        offset = ranges[i].end;
    return offset;
}

static int64_t lowest_gap(const usage_tree *tree, const lifetime *nodes, int64_t start, int64_t bytes) {
    int64_t offset = start;
    for (int64_t tried = -1; tried != offset;) {
        tried = offset;
        for (int i = nodes->above_count - 1; i >= 0; i--)
            offset = gap_in(tree, &nodes->above[i]->throughout, offset, bytes);
        for (int i = nodes->part_count - 1; i >= 0; i--)
            offset = gap_in(tree, &nodes->parts[i]->sometime, offset, bytes);
    }
    return offset;
}

/* Returns false when memory runs out. */
static bool place(usage_tree *tree, mpd_buffer *buffer, int64_t start, int64_t *end) {
    lifetime nodes;
    cut_lifetime(tree, buffer, &nodes);
    buffer->offset = lowest_gap(tree, &nodes, start, buffer->bytes);
    const range used = {buffer->offset, mpd_round_up(buffer->offset + buffer->bytes, MPD_BUFFER_ALIGNMENT)};
    *end = mpd_max(*end, used.end);
    for (int i = 0; i < nodes.part_count; i++)
        if (!insert(tree, &nodes.parts[i]->throughout, used) ||
            !insert(tree, &nodes.parts[i]->sometime, used))
            return false;
    for (int i = 0; i < nodes.above_count; i++)
        if (!insert(tree, &nodes.above[i]->sometime, used))
            return false;
    return true;
}

static int largest_first(const void *left, const void *right) {
    const mpd_buffer *a = *(mpd_buffer *const *)left;
    const mpd_buffer *b = *(mpd_buffer *const *)right;
    if (a->bytes != b->bytes)
        return a->bytes < b->bytes ? 1 : -1;
    return (a > b) - (a < b);
}

mpd_status mpd_planner_place(mpd_buffer *buffers, int count, int64_t start, int64_t *end, mpd_error *error) {
    usage_tree tree = {.leaves = 1, .capacity = 8 * (count + 1L)};
    for (int i = 0; i < count; i++)
        while (tree.leaves <= buffers[i].last)
            tree.leaves *= 2;
    tree.nodes = calloc(2 * (size_t)tree.leaves, sizeof *tree.nodes);
    tree.store = calloc((size_t)tree.capacity, sizeof *tree.store);
    mpd_buffer **order = malloc(((size_t)count + 1) * sizeof(mpd_buffer *));
    bool enough = tree.nodes && tree.store && order;
    if (enough) {
        for (int i = 0; i < count; i++)
            order[i] = &buffers[i];
        qsort(order, (size_t)count, sizeof(mpd_buffer *), largest_first);
    }
    *end = start;
    for (int i = 0; enough && i < count; i++)
        enough = place(&tree, order[i], start, end);
    free(order);
    free(tree.store);
    free(tree.nodes);
    return enough ? MPD_OK : MPD_OUT_OF_MEMORY(error);
}
