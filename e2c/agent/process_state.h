/* Resets the descriptors and signal state that a process inherited. */
#pragma once

/* Closes every descriptor except 0, 1, 2 and `retained_fd`. */
void close_descriptors_except(int retained_fd);

/* Redirects the standard streams to /dev/null. */
void silence_standard_streams(void);

/* Unblocks every signal and restores its default action, so that tasks do not inherit one that
 * nohup ignored. */
void reset_signals(void);
