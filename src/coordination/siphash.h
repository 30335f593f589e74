/* SipHash-1-3, a keyed hash function: collisions cannot be computed without `seed`. */
#ifndef EVO_COORDINATION_SIPHASH_H
#define EVO_COORDINATION_SIPHASH_H

#include <stddef.h>
#include <stdint.h>

uint64_t evo_compute_siphash(const uint64_t seed[2], const void *data, size_t length);

#endif
