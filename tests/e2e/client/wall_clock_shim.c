// A shared library that shifts the wall clock of the process that links or preloads it.
//
// The kernel's clock is unchanged. With a positive offset, a wait for an absolute wall-clock
// deadline therefore lasts that much longer, as if the clock had stepped back during the wait.
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static _Atomic long offset_seconds = 0;

void SetWallClockOffset(long seconds) { offset_seconds = seconds; }

__attribute__((constructor)) static void ReadInitialOffset(void) {
  const char* const value = getenv("WALL_CLOCK_OFFSET_SECONDS");
  if (value != NULL) offset_seconds = strtol(value, NULL, 10);
}

int clock_gettime(clockid_t clock, struct timespec* time) {
  const long result = syscall(SYS_clock_gettime, clock, time);
  if (result == 0 && clock == CLOCK_REALTIME) time->tv_sec += offset_seconds;
  return (int)result;
}
