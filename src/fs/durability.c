#include "fs/durability.h"

#include "os/files.h"

#include <errno.h>

void evo_durability_init(struct evo_durability *durability)
{
    pthread_mutex_init(&durability->flush_lock, NULL);
    evo_durability_end_epoch(durability, durability->failed_epoch);
}

void evo_durability_destroy(struct evo_durability *durability)
{
    pthread_mutex_destroy(&durability->flush_lock);
}

int evo_durability_flush(struct evo_durability *durability, int fd, bool data_only)
{
    unsigned count_at_entry = durability->flush_count;
    pthread_mutex_lock(&durability->flush_lock);
    enum evo_flush_level level = data_only ? EVO_FLUSHED_DATA : EVO_FLUSHED_ALL;
    bool is_flushed = durability->flush_count != count_at_entry && durability->flush_level >= level;
    int status = durability->flush_error;
    if (status == 0 && !is_flushed) {
        durability->flush_count++;
        status = evo_os_flush(fd, data_only);
        durability->flush_level = status == 0 ? level : EVO_FLUSHED_NOTHING;
        durability->flush_error = status == -EINTR ? 0 : status;
    }
    pthread_mutex_unlock(&durability->flush_lock);
    return status;
}

int evo_durability_get_append_error(const struct evo_durability *durability, unsigned epoch)
{
    return epoch <= durability->failed_epoch ? durability->append_error : 0;
}

void evo_durability_fail_epoch(struct evo_durability *durability, unsigned epoch, int error)
{
    durability->append_error = error;
    durability->failed_epoch = epoch;
}

void evo_durability_end_epoch(struct evo_durability *durability, unsigned epoch)
{
    durability->append_epoch = epoch + 1;
}
