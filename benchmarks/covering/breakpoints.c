/* Notes which functions of a stripped x86-64 library run, with a breakpoint at the start of each that fires once.
 *
 * Stripping leaves the table that C++ exceptions are unwound by, and that lists every function.
 * The notes are a mapped file, so all processes share them, and they outlive a crash.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

enum { INT3 = 0xCC };

/* `.eh_frame_hdr` as linkers write it. A start counts from this header, and the table is sorted by it. */
struct header {
  uint8_t version, encodings[3];
  int32_t frames;
  uint32_t count;
  struct { int32_t start, frame; } table[];
};

struct note { uint32_t offset, has_run; };

static const struct header *header;
static uintptr_t base;
static struct note *notes;
static uint8_t *first_bytes;

static uint8_t *start_of(size_t i) { return (uint8_t *)header + header->table[i].start; }

static int find_library(struct dl_phdr_info *info, size_t size, void *name) {
  const char *last_slash = strrchr(info->dlpi_name, '/');
  if (!last_slash || strcmp(last_slash + 1, name)) return 0;
  base = info->dlpi_addr;
  for (int i = 0; i < info->dlpi_phnum; i++) {
    const ElfW(Phdr) *segment = &info->dlpi_phdr[i];
    uintptr_t start = base + segment->p_vaddr, page = start - start % getpagesize();
    if (segment->p_type == PT_GNU_EH_FRAME) header = (const struct header *)start;
    if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X))
      mprotect((void *)page, start - page + segment->p_memsz, PROT_READ | PROT_WRITE | PROT_EXEC);
  }
  return 1;
}

static void on_breakpoint(int number, siginfo_t *info, void *context) {
  greg_t *next = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
  uint8_t *place = (uint8_t *)*next - 1;
  size_t low = 0, high = header->count - 1;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (start_of(middle) < place) low = middle + 1;
    else high = middle;
  }
  if (start_of(low) != place) abort(); /* The trap is not one of ours. */
  notes[low].has_run = 1;
  *place = first_bytes[low];
  *next = (greg_t)place;
}

/* Otherwise each new child would stop again at all that its siblings have run. */
static void clear_those_that_ran(void) {
  for (size_t i = 0; i < header->count; i++)
    if (notes[i].has_run && *start_of(i) == INT3) *start_of(i) = first_bytes[i];
}

/* Returns 0 if no library of that name is loaded, or the file cannot be made. */
int watch(char *library, const char *file) {
  if (!dl_iterate_phdr(find_library, library) || !header) return 0;
  size_t size = header->count * sizeof(struct note);
  int descriptor = open(file, O_RDWR | O_CREAT | O_CLOEXEC, 0644);
  if (descriptor < 0 || ftruncate(descriptor, size)) return 0;
  notes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  first_bytes = malloc(header->count);
  struct sigaction action = {.sa_sigaction = on_breakpoint, .sa_flags = SA_SIGINFO | SA_NODEFER};
  sigaction(SIGTRAP, &action, NULL);
  for (size_t i = 0; i < header->count; i++) {
    notes[i].offset = (uintptr_t)start_of(i) - base;
    first_bytes[i] = *start_of(i);
    if (!notes[i].has_run) *start_of(i) = INT3;
  }
  pthread_atfork(clear_those_that_ran, NULL, NULL);
  return 1;
}
