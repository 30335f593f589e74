#include "coordination/key_table.h"

#include "coordination/siphash.h"
#include "support/await.h"

#include <stdlib.h>

/* The expected values are CPython's hash(bytes(range(length))) with PYTHONHASHSEED=0. */
TEST(siphash_matches_an_independent_implementation)
{
    static const struct {
        size_t length;
        uint64_t hash;
    } vectors[] = {{1, UINT64_C(0x68a914128e01e473)},  {7, UINT64_C(0x2f098ab0c751325a)},
                   {8, UINT64_C(0xead411e67ebe2eea)},  {15, UINT64_C(0xf30eb725bb91c9ea)},
                   {16, UINT64_C(0x8972188433a5c5b7)}, {63, UINT64_C(0x385d3e39e5f37359)}};
    unsigned char bytes[64];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (unsigned char)i;
    for (int i = 0; i < COUNT_OF(vectors); i++)
        CHECK_EQ(evo_compute_siphash((uint64_t[]){0, 0}, bytes, vectors[i].length),
                 vectors[i].hash);
}

TEST(each_key_table_hashes_with_its_own_seed)
{
    struct evo_key_table tables[2];
    struct evo_key_entry entries[2][2];
    char storage[1];
    for (int i = 0; i < 2; i++) {
        REQUIRE(evo_key_table_init(&tables[i]) == 0);
        evo_key_entry_init(&entries[i][0], &tables[i], 0, "a", 1, storage);
        evo_key_entry_init(&entries[i][1], &tables[i], 0, "b", 1, storage);
    }
    CHECK(entries[0][0].hash != entries[1][0].hash || entries[0][1].hash != entries[1][1].hash);
}

struct table_record {
    struct evo_key_entry entry;
    int key;
    bool is_inserted;
};

static void toggle_record(struct evo_key_table *table, struct table_record *record)
{
    CHECK(evo_key_table_find(table, &record->entry) ==
          (record->is_inserted ? &record->entry : NULL));
    (record->is_inserted ? evo_key_table_remove : evo_key_table_insert)(table, &record->entry);
    record->is_inserted = !record->is_inserted;
    CHECK(table->entry_count <= table->bucket_count);
    CHECK(table->bucket_count <= EVO_MIN_BUCKET_COUNT + 16 * table->entry_count);
}

TEST(a_key_table_finds_its_entries_and_its_size_follows_their_number)
{
    enum { RECORD_COUNT = 3000 };
    uint64_t rng_state = harness_get_seed();
    struct evo_key_table table;
    struct table_record *records = calloc(RECORD_COUNT, sizeof *records);
    REQUIRE(records && evo_key_table_init(&table) == 0);
    /* Each pair of records differs only in its tag. */
    for (int i = 0; i < RECORD_COUNT; i++)
        evo_key_entry_init(&records[i].entry, &table, (uintptr_t)i % 2, &(int){i / 2}, sizeof(int),
                           &records[i].key);
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 2 * RECORD_COUNT; i++)
            toggle_record(&table, &records[get_random_below(&rng_state, RECORD_COUNT)]);
        for (int i = 0; i < RECORD_COUNT; i++)
            if (records[i].is_inserted)
                toggle_record(&table, &records[i]);
        CHECK(table.entry_count == 0 && table.buckets == table.inline_buckets);
    }
    free(records);
}
