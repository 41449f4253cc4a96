/* Walks the records of a batch, which is the only per-record work that the broker does.
 * scan.py states the contract and holds the fallback that this is tested equal to. */

#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <stdint.h>

/* Below this size, handing over the GIL costs more than the scan. */
#define RELEASE_GIL_BYTES (2 << 20)

typedef const uint8_t *cursor;

typedef struct {
    int64_t min_timestamp, max_timestamp;
    int keyless, misnumbered;
} summary;

static inline int read_unsigned(cursor *at, cursor end, int max_bytes, uint64_t *out) {
    uint64_t value = 0;
    for (int i = 0; i < max_bytes && *at < end; i++) {
        uint8_t byte = *(*at)++;
        value |= (uint64_t)(byte & 0x7f) << (7 * i);
        if (byte < 0x80) {
            *out = value;
            return 1;
        }
    }
    return 0;
}

static inline int read_varint(cursor *at, cursor end, int32_t *out) {
    uint64_t wide;
    if (!read_unsigned(at, end, 5, &wide)) return 0;
    uint32_t value = (uint32_t)wide;
    *out = (int32_t)((value >> 1) ^ (0u - (value & 1)));
    return 1;
}

/* Steps over length-prefixed bytes. A negative length means null. */
static inline int skip_bytes(cursor *at, cursor end, int32_t *length) {
    if (!read_varint(at, end, length) || *length > end - *at) return 0;
    if (*length > 0) *at += *length;
    return 1;
}

static inline int scan_record(cursor at, cursor end, int32_t index, int64_t base, summary *found) {
    uint64_t zigzag;
    int32_t offset_delta, length, headers;
    at++; /* attributes */
    if (!read_unsigned(&at, end, 10, &zigzag) || !read_varint(&at, end, &offset_delta)) return 0;
    int64_t timestamp = (int64_t)((uint64_t)base + ((zigzag >> 1) ^ (0 - (zigzag & 1))));
    if (timestamp < found->min_timestamp) found->min_timestamp = timestamp;
    if (timestamp > found->max_timestamp) found->max_timestamp = timestamp;
    found->misnumbered |= offset_delta != index;
    if (!skip_bytes(&at, end, &length)) return 0;
    found->keyless |= length < 0;
    if (!skip_bytes(&at, end, &length)) return 0;
    if (!read_varint(&at, end, &headers) || headers < 0) return 0;
    for (; headers > 0; headers--) {
        if (!skip_bytes(&at, end, &length) || length < 0) return 0;
        if (!skip_bytes(&at, end, &length)) return 0;
    }
    return at == end;
}

/* Returns the index of the first malformed record, `count` for bytes left over, or -1. */
static int32_t scan_records(cursor at, cursor end, int32_t count, int64_t base, summary *out) {
    summary found = *out;
    for (int32_t index = 0; index < count; index++) {
        int32_t size;
        if (!read_varint(&at, end, &size) || size < 1 || size > end - at) return index;
        if (!scan_record(at, at + size, index, base, &found)) return index;
        at += size;
    }
    *out = found;
    return at == end ? -1 : count;
}

static PyObject *scan(PyObject *module, PyObject *const *args, Py_ssize_t nargs) {
    (void)module;
    if (nargs != 3) {
        PyErr_SetString(PyExc_TypeError, "scan() takes records, count and base_timestamp");
        return NULL;
    }
    long long count = PyLong_AsLongLong(args[1]);
    if (count == -1 && PyErr_Occurred()) return NULL;
    long long base = PyLong_AsLongLong(args[2]);
    if (base == -1 && PyErr_Occurred()) return NULL;
    if (count < 0 || count > INT32_MAX) {
        PyErr_SetString(PyExc_ValueError, "count is out of range");
        return NULL;
    }
    Py_buffer records;
    if (PyObject_GetBuffer(args[0], &records, PyBUF_SIMPLE) < 0) return NULL;

    summary found = {INT64_MAX, -1, 0, 0};
    cursor start = records.buf;
    PyThreadState *released = records.len >= RELEASE_GIL_BYTES ? PyEval_SaveThread() : NULL;
    int32_t bad = scan_records(start, start + records.len, (int32_t)count, base, &found);
    if (released) PyEval_RestoreThread(released);
    PyBuffer_Release(&records);

    if (bad >= 0) found = (summary){0, 0, 0, 0};
    return Py_BuildValue("(iLLOO)", (int)bad, (long long)found.min_timestamp,
                         (long long)found.max_timestamp, found.keyless ? Py_True : Py_False,
                         found.misnumbered ? Py_True : Py_False);
}

static PyMethodDef methods[] = {
    {"scan", (PyCFunction)(void (*)(void))scan, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT, .m_name = "_kernel", .m_methods = methods};

PyMODINIT_FUNC PyInit__kernel(void) { return PyModuleDef_Init(&definition); }
