/* Verifies a password with OpenSSL's PBKDF2-HMAC-SHA256. */
#include "workloads/workload.h"

#include <openssl/evp.h>
#include <string.h>

#define PASSWORD "password"
#define SALT "salt"
enum { ITERATION_COUNT = 4096 };

static const unsigned char expected_hash[] = {
    0xc5, 0xe4, 0x78, 0xd5, 0x92, 0x88, 0xc8, 0x41, 0xaa, 0x53, 0x0d, 0xb6, 0x84, 0x5c, 0x4c, 0x8d,
    0x96, 0x28, 0x93, 0xa0, 0x01, 0xce, 0x4e, 0x11, 0xa4, 0x96, 0x38, 0x73, 0xaa, 0x98, 0x13, 0x4a};

static void verify_password(void)
{
    unsigned char hash[sizeof expected_hash];
    if (!PKCS5_PBKDF2_HMAC(PASSWORD, sizeof PASSWORD - 1, (const unsigned char *)SALT,
                           sizeof SALT - 1, ITERATION_COUNT, EVP_sha256(), sizeof hash, hash))
        exit_with_error("PKCS5_PBKDF2_HMAC failed");
    if (memcmp(hash, expected_hash, sizeof hash) != 0)
        exit_with_error("PKCS5_PBKDF2_HMAC returned a hash other than expected_hash");
    workload_add_progress(1);
}

/* The first call loads OpenSSL's providers, which must not be part of the measurement. */
static void initialize_openssl(const trial *trial_config)
{
    (void)trial_config;
    verify_password();
}

const workload workload_pbkdf2 = {.prepare = initialize_openssl, .run_job = verify_password};
