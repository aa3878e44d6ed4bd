/* The C interface of a library that lect has built. All such libraries share this part. */
#ifndef LECT_API_VERSION
#define LECT_API_VERSION 1

#include <stddef.h>
#include <stdint.h>

#if !defined(DLPACK_DLPACK_H_) && __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#elif !defined(DLPACK_DLPACK_H_)
/* The part of DLPack's ABI that is needed here. Include your own dlpack.h before this file. */
typedef enum { kDLCPU = 1, kDLCUDAHost = 3 } DLDeviceType;
typedef enum { kDLInt, kDLUInt, kDLFloat, kDLBfloat = 4, kDLComplex, kDLBool } DLDataTypeCode;
typedef struct { DLDeviceType device_type; int32_t device_id; } DLDevice;
typedef struct { uint8_t code, bits; uint16_t lanes; } DLDataType;
typedef struct {
  void *data;
  DLDevice device;
  int32_t ndim;
  DLDataType dtype;
  int64_t *shape, *strides;
  uint64_t byte_offset;
} DLTensor;
#endif

typedef enum {
  LECT_OK,
  LECT_BAD_ARGUMENT,  /* Such as a tensor of the wrong shape. */
  LECT_RUN_FAILED,    /* A guard failed, or an index was out of range. */
  LECT_OUT_OF_MEMORY,
  LECT_BAD_WEIGHTS,   /* The file is missing, cut short or another library's. */
  LECT_BAD_PROCESSOR, /* It lacks a feature that the library was built for. */
} LectStatus;

typedef struct LectModel LectModel;
typedef struct LectSession LectSession;

typedef struct {
  const char *name;
  DLDataType dtype;
  int32_t ndim;
  const int64_t *shape;     /* -1 where a size is free. */
  const char *const *sizes; /* Each size as text, such as "batch" or "384". */
  int32_t partner;          /* For state, the position of its output or input. Otherwise -1. */
} LectTensorInfo;

typedef struct {
  int64_t threads; /* The most that a run uses. 0 is one for each core of the process. */
  /* If given, the library starts no thread. It must call task(data, i) once for each i below
   * count, on any threads, and return when all have returned. count is at most `threads`. */
  void (*parallel_for)(void *context, int64_t count, void (*task)(void *, int64_t), void *data);
  void *context;
} LectOptions;

/* Later versions only add members at the end. */
typedef struct {
  size_t input_count, output_count;
  const LectTensorInfo *inputs, *outputs;

  /* The message of this thread's latest failure. It is valid until the next one. */
  const char *(*last_error)(void);

  /* `options` may be NULL. Any number of threads may then use the model at once. */
  LectStatus (*load)(const char *weights_path, const LectOptions *options, LectModel **model);
  /* Its sessions must be freed first. */
  void (*free_model)(LectModel *model);

  /* Writes outputs[i].ndim extents to shapes[i]: -1 where one depends on data. It reads no data. */
  LectStatus (*output_shapes)(LectModel *model, const DLTensor *inputs, size_t input_count,
                              int64_t *const *shapes, size_t output_count);
  /* An output whose data is NULL is allocated, and goes to free_tensor. Any other is checked and
   * written. After a failure nothing needs to be freed. */
  LectStatus (*run)(LectModel *model, const DLTensor *inputs, size_t input_count, DLTensor *outputs,
                    size_t output_count);
  /* Also clears the tensor, so that it can be given to run again. */
  void (*free_tensor)(DLTensor *tensor);

  LectStatus (*open_session)(LectModel *model, LectSession **session);
  /* As run, with only the inputs and outputs that are not state. Runs of one session take turns. */
  LectStatus (*run_session)(LectSession *session, const DLTensor *inputs, size_t input_count,
                            DLTensor *outputs, size_t output_count);
  /* Copies a tensor for each input that is state. With a count of 0, it goes back to zeros. */
  LectStatus (*set_state)(LectSession *session, const DLTensor *state, size_t count);
  /* Gives copies, as run gives outputs. */
  LectStatus (*get_state)(LectSession *session, DLTensor *state, size_t count);
  void (*free_session)(LectSession *session);
} LectApi;

#endif
