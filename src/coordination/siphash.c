#include "coordination/siphash.h"

static inline uint64_t rotate_left(uint64_t word, unsigned bit_count)
{
    return word << bit_count | word >> (64 - bit_count);
}

static inline void run_sip_round(uint64_t state[4])
{
    state[0] += state[1];
    state[1] = rotate_left(state[1], 13) ^ state[0];
    state[0] = rotate_left(state[0], 32);
    state[2] += state[3];
    state[3] = rotate_left(state[3], 16) ^ state[2];
    state[0] += state[3];
    state[3] = rotate_left(state[3], 21) ^ state[0];
    state[2] += state[1];
    state[1] = rotate_left(state[1], 17) ^ state[2];
    state[2] = rotate_left(state[2], 32);
}

static inline void absorb_word(uint64_t state[4], uint64_t word)
{
    state[3] ^= word;
    run_sip_round(state);
    state[0] ^= word;
}

/* Compilers turn this expression into one load on a little-endian CPU. */
static inline uint64_t read_little_endian(const unsigned char *bytes)
{
    return (uint64_t)bytes[0] | (uint64_t)bytes[1] << 8 | (uint64_t)bytes[2] << 16 |
           (uint64_t)bytes[3] << 24 | (uint64_t)bytes[4] << 32 | (uint64_t)bytes[5] << 40 |
           (uint64_t)bytes[6] << 48 | (uint64_t)bytes[7] << 56;
}

uint64_t evo_compute_siphash(const uint64_t seed[2], const void *data, size_t length)
{
    const unsigned char *bytes = data;
    uint64_t state[4] = {
        seed[0] ^ UINT64_C(0x736f6d6570736575), seed[1] ^ UINT64_C(0x646f72616e646f6d),
        seed[0] ^ UINT64_C(0x6c7967656e657261), seed[1] ^ UINT64_C(0x7465646279746573)};
    size_t offset = 0;
    for (; length - offset >= 8; offset += 8)
        absorb_word(state, read_little_endian(bytes + offset));
    uint64_t last_word = (uint64_t)length << 56;
    for (unsigned shift = 0; offset < length; offset++, shift += 8)
        last_word |= (uint64_t)bytes[offset] << shift;
    absorb_word(state, last_word);
    state[2] ^= 0xff;
    run_sip_round(state);
    run_sip_round(state);
    run_sip_round(state);
    return state[0] ^ state[1] ^ state[2] ^ state[3];
}
