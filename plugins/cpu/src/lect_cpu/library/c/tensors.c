/* Errors, memory, and the caller's tensors. */
#include "host.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

static _Thread_local char message[MESSAGE_BYTES];

LectStatus fail(LectStatus status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  return status;
}

const char *last_error(void) { return message; }

LectStatus allocate(size_t bytes, char **memory) {
  void *found;
  if (posix_memalign(&found, ALIGNMENT, bytes ? bytes : 1))
    return fail(LECT_OUT_OF_MEMORY, "there is not enough memory for a buffer of %zu bytes", bytes);
  if (bytes >= 2 * HUGE_PAGE) { /* Huge pages spare it faults, and misses in the TLB. */
    size_t skipped = -(uintptr_t)found % HUGE_PAGE;
    madvise((char *)found + skipped, (bytes - skipped) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
  }
  *memory = found;
  return LECT_OK;
}

static size_t item_bytes(const LectTensorInfo *info) { return info->dtype.bits / 8; }

static bool is_empty(const View *view, const LectTensorInfo *info) {
  for (int axis = 0; axis < info->ndim; axis++)
    if (view->shape[axis] == 0) return true;
  return false;
}

LectStatus lay_out(View *view, const LectTensorInfo *info, int axis, int64_t capacity, size_t *bytes) {
  int64_t stride = item_bytes(info);
  for (int at = info->ndim - 1; at >= 0; at--) {
    view->strides[at] = stride;
    if (__builtin_mul_overflow(stride, at == axis ? capacity : view->shape[at], &stride))
      return fail(LECT_OUT_OF_MEMORY, "the size of '%s' does not fit in 64 bits", info->name);
  }
  *bytes = stride;
  return LECT_OK;
}

static const char *dtype_name(DLDataType dtype, char name[static 48]) {
  static const char *const kinds[] = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  if (dtype.code < sizeof kinds / sizeof *kinds && dtype.lanes == 1)
    snprintf(name, 48, "%s%d", kinds[dtype.code], dtype.bits);
  else
    snprintf(name, 48, "{code %d, %d bits, %d lanes}", dtype.code, dtype.bits, dtype.lanes);
  return name;
}

LectStatus view_of(const DLTensor *tensor, const LectTensorInfo *info, const char *role,
                   bool needs_data, View *view) {
#define REFUSE(format, ...) \
  return fail(LECT_BAD_ARGUMENT, "the %s '%s' " format, role, info->name, ##__VA_ARGS__)
  char wanted[48], given[48];
  size_t bytes;
  if (memcmp(&tensor->dtype, &info->dtype, sizeof info->dtype))
    REFUSE("must have dtype %s, not %s", dtype_name(info->dtype, wanted),
           dtype_name(tensor->dtype, given));
  if (tensor->device.device_type != kDLCPU && tensor->device.device_type != kDLCUDAHost)
    REFUSE("must be in the CPU's memory, not on a device of type %d", tensor->device.device_type);
  if (tensor->ndim != info->ndim) REFUSE("must have %d axes, not %d", info->ndim, tensor->ndim);
  if (info->ndim && !tensor->shape) REFUSE("has no shape");
  for (int axis = 0; axis < info->ndim; axis++)
    if ((view->shape[axis] = tensor->shape[axis]) < 0) REFUSE("has a negative extent");
  if (needs_data && !tensor->data && !is_empty(view, info)) REFUSE("has no data");
  TRY(lay_out(view, info, -1, 0, &bytes));
  for (int axis = 0; tensor->strides && axis < info->ndim; axis++)
    view->strides[axis] = tensor->strides[axis] * (int64_t)item_bytes(info);
  view->data = (char *)((uintptr_t)tensor->data + tensor->byte_offset);
  return LECT_OK;
}

/* The first of the trailing axes that lie in one piece in both, and that piece's bytes. */
static int dense_from(const View *a, const View *b, const LectTensorInfo *info, int64_t *bytes) {
  int axis = info->ndim;
  for (*bytes = item_bytes(info); axis > 0; *bytes *= a->shape[--axis])
    if (a->shape[axis - 1] != 1 && (a->strides[axis - 1] != *bytes || b->strides[axis - 1] != *bytes))
      break;
  return axis;
}

bool is_contiguous(const View *view, const LectTensorInfo *info) {
  int64_t bytes;
  return dense_from(view, view, info, &bytes) == 0;
}

void copy_view(const View *to, const View *from, const LectTensorInfo *info) {
  if (is_empty(from, info)) return;
  int64_t bytes, index[MAX_RANK] = {0};
  int outer = dense_from(from, to, info, &bytes), axis;
  do {
    int64_t read = 0, written = 0;
    for (axis = 0; axis < outer; axis++) {
      read += index[axis] * from->strides[axis];
      written += index[axis] * to->strides[axis];
    }
    memmove(to->data + written, from->data + read, bytes);
    for (axis = outer - 1; axis >= 0 && ++index[axis] == from->shape[axis]; axis--) index[axis] = 0;
  } while (axis >= 0);
}

LectStatus check_values(const View *view, const LectTensorInfo *info, const Port *port) {
  int64_t count = port->low != port->high, unused = 64 - info->dtype.bits;
  for (int axis = 0; axis < info->ndim; axis++) count *= view->shape[axis];
  for (int64_t at = 0; at < count; at++) {
    uint64_t bits = 0;
    memcpy(&bits, view->data + at * item_bytes(info), item_bytes(info));
    int64_t value = info->dtype.code == kDLInt ? (int64_t)(bits << unused) >> unused : (int64_t)bits;
    if (value < port->low || value > port->high)
      return fail(LECT_BAD_ARGUMENT, "the input '%s': %ld is out of the range %ld to %ld",
                  info->name, value, port->low, port->high);
  }
  return LECT_OK;
}

static LectStatus write_into(DLTensor *to, const View *from, const LectTensorInfo *info) {
  View view;
  TRY(view_of(to, info, "output", true, &view));
  for (int axis = 0; axis < info->ndim; axis++)
    if (view.shape[axis] != from->shape[axis])
      return fail(LECT_BAD_ARGUMENT, "the output '%s' must have %ld elements along axis %d, not %ld",
                  info->name, from->shape[axis], axis, view.shape[axis]);
  copy_view(&view, from, info);
  return LECT_OK;
}

LectStatus give(DLTensor *to, const View *from, const LectTensorInfo *info, char **movable) {
  if (to->data) return write_into(to, from, info);
  View view = *from;
  size_t bytes;
  char *shape;
  TRY(lay_out(&view, info, -1, 0, &bytes));
  TRY(allocate(sizeof view.shape, &shape));
  if (movable && is_contiguous(from, info)) {
    *movable = NULL;
  } else if (allocate(bytes, &view.data) == LECT_OK) {
    copy_view(&view, from, info);
  } else {
    free(shape);
    return LECT_OUT_OF_MEMORY;
  }
  memcpy(shape, view.shape, info->ndim * sizeof(int64_t));
  *to = (DLTensor){view.data, {kDLCPU, 0}, info->ndim, info->dtype, (int64_t *)shape, NULL, 0};
  return LECT_OK;
}

void free_tensor(DLTensor *tensor) {
  if (!tensor) return;
  free(tensor->data);
  free(tensor->shape);
  *tensor = (DLTensor){0};
}
