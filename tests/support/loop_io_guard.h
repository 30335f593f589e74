/* Aborts a test program if the library makes a file-system call on a loop thread.
 *
 * The program links a copy of the library in which guard-loop-io.sh has renamed each call to a
 * function NAME of loop_io_guard.c to guarded_NAME. Calls that the test itself makes are therefore
 * not checked. Makefile.inc in this directory sets this up.
 *
 * A violation is a call with a path outside /proc and /sys, or with a descriptor of a regular file,
 * a directory or a block device. The fstat() that evo_file_adopt() is documented to make is exempt.
 */
#ifndef TESTS_LOOP_IO_GUARD_H
#define TESTS_LOOP_IO_GUARD_H

/* Makes a violation call `handler` with the name of the libc function instead of aborting. NULL
 * restores the default. */
void set_loop_io_handler(void (*handler)(const char *function_name));

#endif
