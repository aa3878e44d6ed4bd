/* Loading a model, and the library's entry point. All of the host runs on any processor. */
#include "host.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>

static bool has(const Feature *feature) {
  enum { OSXSAVE = 1 << 27 };
  unsigned r[4] = {0}, saved = 0;
  if (__get_cpuid(1, r, r + 1, r + 2, r + 3) && r[2] & OSXSAVE)
    __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  return (saved & feature->saved) == feature->saved &&
         __get_cpuid_count(feature->leaf, feature->subleaf, r, r + 1, r + 2, r + 3) &&
         r[feature->reg] >> feature->bit & 1;
}
#else
#include <sys/auxv.h>

static bool has(const Feature *feature) { return getauxval(AT_HWCAP) >> feature->bit & 1; }
#endif

static LectStatus check_processor(void) {
  char missing[MESSAGE_BYTES], *end = missing;
  for (const Feature *feature = features; feature->name; feature++)
    if (!has(feature)) end += sprintf(end, end == missing ? "%s" : ", %s", feature->name);
  if (end == missing) return LECT_OK;
  return fail(LECT_BAD_PROCESSOR, "the library was built for a processor with %s, which this one "
              "lacks; build it with another --cpu", missing);
}

static LectStatus map_file(int file, const char *path, char **weights) {
  struct stat about;
  char header[WEIGHTS_HEADER_BYTES];
  ssize_t count = fstat(file, &about) ? -1 : pread(file, header, sizeof header, 0);
  if (count < 0) return fail(LECT_BAD_WEIGHTS, "cannot read %s: %s", path, strerror(errno));
  if (memcmp(header, weights_header, count) || about.st_size > WEIGHTS_BYTES)
    return fail(LECT_BAD_WEIGHTS, "%s does not hold the weights of this library", path);
  if (about.st_size < WEIGHTS_BYTES)
    return fail(LECT_BAD_WEIGHTS, "%s is cut short: it has %ld bytes of %ld", path,
                (long)about.st_size, (long)WEIGHTS_BYTES);
  *weights = mmap(NULL, WEIGHTS_BYTES, PROT_READ, MAP_PRIVATE, file, 0);
  if (*weights != MAP_FAILED) return LECT_OK;
  return fail(LECT_OUT_OF_MEMORY, "cannot map %s: %s", path, strerror(errno));
}

static LectStatus map_weights(const char *path, char **weights) {
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return fail(LECT_BAD_WEIGHTS, "cannot read %s: %s", path, strerror(errno));
  LectStatus status = map_file(file, path, weights);
  close(file);
  return status;
}

static int64_t usable_threads(int64_t wanted) {
  cpu_set_t cores;
  if (!wanted) wanted = sched_getaffinity(getpid(), sizeof cores, &cores) ? 1 : CPU_COUNT(&cores);
  return wanted < MAX_THREADS ? wanted : MAX_THREADS;
}

static void forget_workers(void) { lect_forget_workers(); }

static void prepare_for_forks(void) { pthread_atfork(NULL, NULL, forget_workers); }

static LectStatus load(const char *weights_path, const LectOptions *options, LectModel **model) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (!weights_path || !model) return fail(LECT_BAD_ARGUMENT, "the path or the model is NULL");
  *model = NULL;
  LectModel loaded = {.options = options ? *options : (LectOptions){0}, .lock = PTHREAD_MUTEX_INITIALIZER};
  if (loaded.options.threads < 0) return fail(LECT_BAD_ARGUMENT, "threads must not be negative");
  loaded.options.threads = usable_threads(loaded.options.threads);
  TRY(check_processor());
  TRY(map_weights(weights_path, &loaded.weights));
  char *memory;
  if (allocate(sizeof loaded, &memory) != LECT_OK) {
    munmap(loaded.weights, WEIGHTS_BYTES);
    return LECT_OUT_OF_MEMORY;
  }
  pthread_once(&once, prepare_for_forks);
  *model = memcpy(memory, &loaded, sizeof loaded);
  return LECT_OK;
}

static void free_model(LectModel *model) {
  if (!model) return;
  for (int at = 0; at < PROGRAM_COUNT; at++)
    for (Workspace *workspace = model->idle[at], *next; workspace; workspace = next) {
      next = workspace->next;
      free_workspace(workspace);
    }
  munmap(model->weights, WEIGHTS_BYTES);
  free(model);
}

static const LectApi api = {
    INPUT_COUNT, OUTPUT_COUNT, input_infos,  output_infos, last_error, load,      free_model,
    output_shapes, run,        free_tensor,  open_session, run_session, set_state, get_state,
    free_session,
};

/* For a host that finds it with dlsym. One that links the library calls it by the model's name. */
__attribute__((visibility("default"))) const LectApi *lect_api(uint32_t version) {
  return version >= 1 && version <= LECT_API_VERSION ? &api : NULL;
}

__attribute__((visibility("default"), alias("lect_api"))) const LectApi *ENTRY_POINT(uint32_t);
