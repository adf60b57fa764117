/* Calls TVM's kernels for a VM in another process. The lines that define KERNELS come before this text.
   A call is 64-bit words: the kernel's number, the count of arguments, and for each its type and value.
   A tensor's value is its dtype, rank, shape and size, and then its bytes. The answer is each tensor's bytes. */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { TENSOR = 7, MOST_ARGUMENTS = 1024, MOST_AXES = 32 };
typedef struct { int32_t type, padding; int64_t value; } Any;
typedef struct { void *data; int32_t device, id, rank; uint8_t code, bits; uint16_t lanes; int64_t *shape, *strides, offset; } Tensor;
typedef struct { void *barrier; int32_t tasks; } Group;

static void *allocate(int device, int id, uint64_t size, int code, int bits) {
  void *data; /* Of the exact size, so that a sanitizer sees the first byte past it. */
  return posix_memalign(&data, 64, size) ? NULL : memset(data, 0xC0, size);
}
static int release(int device, int id, void *data) { free(data); return 0; }
static int launch(int (*task)(int, Group *, void *), void *closure, int wanted) {
  Group group = {NULL, 3}; /* The last task goes first, which shows up one that needs another. */
  return task(2, &group, closure) || task(1, &group, closure) || task(0, &group, closure);
}
/* Kernels from LLVM call through the pointers, and those in C call the functions. */
void *__TVMBackendAllocWorkspace = allocate, *__TVMBackendFreeWorkspace = release, *__TVMBackendParallelLaunch = launch;
void *TVMBackendAllocWorkspace(int d, int id, uint64_t size, int code, int bits) { return allocate(d, id, size, code, bits); }
int TVMBackendFreeWorkspace(int d, int id, void *data) { return release(d, id, data); }
void TVMFFIErrorSetRaisedFromCStr(const char *kind, const char *text) { fprintf(stderr, "%s: %s", kind, text); }
void TVMFFIErrorSetRaisedFromCStrParts(const char *kind, const char **parts, int32_t count) {
  fprintf(stderr, "%s: ", kind);
  for (int i = 0; i < count; i++) fputs(parts[i] ? parts[i] : "", stderr);
}

static int64_t word(void) {
  int64_t value;
  if (fread(&value, 8, 1, stdin) != 1) exit(0);
  return value;
}

/* With this, a process that dies of a signal all the same is an emulator that has itself crashed. */
static void leave(int signal) { _exit(128 + signal); }
static void catch_signals(void) {
  static char stack[1 << 17];
  sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
  int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGABRT};
  for (int i = 0; i < 6; i++) sigaction(signals[i], &(struct sigaction){.sa_handler = leave, .sa_flags = SA_ONSTACK}, NULL);
}

int main(void) {
  static Any args[MOST_ARGUMENTS], result;
  static Tensor tensors[MOST_ARGUMENTS];
  static int64_t shapes[MOST_ARGUMENTS][MOST_AXES], sizes[MOST_ARGUMENTS];
  catch_signals();
  for (;;) {
    int64_t kernel = word(), count = word();
    for (int i = 0; i < count; i++) {
      args[i].type = word();
      if (args[i].type != TENSOR) { args[i].value = word(); continue; }
      Tensor *t = &tensors[i];
      *t = (Tensor){.device = 1, .lanes = 1, .shape = shapes[i]};
      t->code = word(), t->bits = word(), t->rank = word();
      for (int axis = 0; axis < t->rank; axis++) shapes[i][axis] = word();
      t->data = allocate(1, 0, sizes[i] = word(), 0, 0);
      if (fread(t->data, 1, sizes[i], stdin) != sizes[i]) return 0;
      args[i].value = (int64_t)t;
    }
    if (KERNELS[kernel](NULL, args, count, &result)) return 3; /* It has said why. */
    putchar('.');
    for (int i = 0; i < count; i++)
      if (args[i].type == TENSOR) fwrite(tensors[i].data, 1, sizes[i], stdout), free(tensors[i].data);
    fflush(stdout);
  }
}
