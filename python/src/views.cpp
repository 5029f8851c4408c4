//! Indexing and `reshape`.

#include "bindings.h"

#include <array>

namespace tensorhold::python
{
namespace
{

TensorRef slice(TensorRef const& ref, int axis, PyObject* index)
{
    Py_ssize_t start{};
    Py_ssize_t stop{};
    Py_ssize_t step{};
    if (PySlice_Unpack(index, &start, &stop, &step) != 0)
    {
        throw nb::python_error{};
    }
    auto const length = PySlice_AdjustIndices(ref.shape.d[axis], &start, &stop, step);
    auto result = ref.narrow(axis, length != 0 ? start : 0, std::min<std::int64_t>(length, 1));
    result.shape.d[axis] = length;
    if (length > 1 && __builtin_mul_overflow(ref.strides.d[axis], step, &result.strides.d[axis]))
    {
        result.strides.d[axis] = 0; // Only in an empty tensor.
    }
    return result;
}

TensorRef pick(TensorRef const& ref, int axis, PyObject* index)
{
    if (PyBool_Check(index) || PyIndex_Check(index) == 0 || PySequence_Check(index) != 0)
    {
        raise(PyExc_IndexError, "an index is an integer, a slice, ... or None, not '%s'", nb::inst_name(index).c_str());
    }
    auto const at = PyNumber_AsSsize_t(index, PyExc_IndexError);
    auto const extent = static_cast<Py_ssize_t>(ref.shape.d[axis]);
    if (at == -1 && PyErr_Occurred() != nullptr)
    {
        throw nb::python_error{};
    }
    if (at < -extent || at >= extent)
    {
        raise(PyExc_IndexError, "index %zd is outside an axis of %zd", at, extent);
    }
    return ref.select(axis, at < 0 ? at + extent : at);
}

void insertAxis(TensorRef& ref, int axis)
{
    for (auto* const dims : {&ref.shape, &ref.strides})
    {
        std::copy_backward(dims->d + axis, dims->d + dims->nbDims, dims->d + dims->nbDims + 1);
        dims->d[axis] = 1;
        ++dims->nbDims;
    }
}

Tensor getItem(Tensor const& self, nb::handle key)
{
    bool const isTuple = PyTuple_Check(key.ptr());
    auto const count = isTuple ? PyTuple_Size(key.ptr()) : 1;
    auto const indexAt = [&](Py_ssize_t at) { return isTuple ? PyTuple_GetItem(key.ptr(), at) : key.ptr(); };
    Py_ssize_t added = 0;
    Py_ssize_t ellipses = 0;
    for (Py_ssize_t at = 0; at < count; ++at)
    {
        auto const* const index = indexAt(at);
        added += index == Py_None ? 1 : 0;
        ellipses += index == Py_Ellipsis ? 1 : 0;
    }
    auto const skipped = self.ref.shape.nbDims - (count - added - ellipses);
    if (skipped < 0 || ellipses > 1)
    {
        raise(PyExc_IndexError, "%R has too many indices for shape %R", key.ptr(), toTuple(self.ref.shape).ptr());
    }

    Tensor view{self.ref, self.storage, self.isReadOnly};
    int axis = 0;
    // New axes come last, when those that integers drop have made room.
    std::array<int, Shape::MAX_DIMS> newAxes{};
    int newCount = 0;
    for (Py_ssize_t at = 0; at < count; ++at)
    {
        auto* const index = indexAt(at);
        if (PySlice_Check(index))
        {
            view.ref = slice(view.ref, axis++, index);
        }
        else if (index == Py_Ellipsis)
        {
            axis += static_cast<int>(skipped);
        }
        else if (index != Py_None)
        {
            view.ref = pick(view.ref, axis, index);
        }
        else if (newCount < Shape::MAX_DIMS)
        {
            newAxes[newCount++] = axis;
        }
    }
    if (view.ref.shape.nbDims + added > Shape::MAX_DIMS)
    {
        raise(PyExc_IndexError, "%R gives more than %d axes", key.ptr(), Shape::MAX_DIMS);
    }
    while (newCount > 0)
    {
        insertAxis(view.ref, newAxes[--newCount]);
    }
    return view;
}

//! getItem as a Python function, which checks its arguments and translates exceptions.
PyObject* gGetItem{};

//! Takes a lone slice past nanobind's dispatch. gGetItem does the rest, and reports any failure.
PyObject* subscript(PyObject* self, PyObject* key)
{
    if (PySlice_Check(key) && nb::inst_ready(self) && nb::inst_ptr<Tensor>(self)->ref.shape.nbDims != 0)
    {
        try
        {
            auto const& tensor = *nb::inst_ptr<Tensor>(self);
            auto view = nb::inst_alloc(nb::handle{self}.type());
            new (nb::inst_ptr<Tensor>(view)) Tensor{slice(tensor.ref, 0, key), tensor.storage, tensor.isReadOnly};
            nb::inst_mark_ready(view);
            return view.release().ptr();
        }
        catch (std::exception const&)
        {
        }
    }
    std::array const arguments{self, key};
    return PyObject_Vectorcall(gGetItem, arguments.data(), arguments.size(), nullptr);
}

//! Makes a tensor a sequence, which `for` and `reversed` can walk.
PyObject* rowAt(PyObject* self, Py_ssize_t index)
{
    auto const key = nb::steal(PyLong_FromSsize_t(index));
    return key.is_valid() ? subscript(self, key.ptr()) : nullptr;
}

Tensor reshape(Tensor const& self, nb::args const& shape)
{
    auto const extents = parseShape(shape.size() == 1 ? shape[0] : nb::handle{shape});
    return {raisingAs(PyExc_ValueError, [&] { return self.ref.reshape(extents); }), self.storage, self.isReadOnly};
}

Py_ssize_t length(Tensor const& self)
{
    if (self.ref.shape.nbDims == 0)
    {
        raise(PyExc_TypeError, "%s", "a scalar has no length");
    }
    return self.ref.shape.d[0];
}

} // namespace

PyType_Slot const* getIndexingSlots()
{
    // The method only carries the documentation. One that nanobind defined would take over the slots.
    static std::array<PyMethodDef, 2> methods{{{"__getitem__", &subscript, METH_O | METH_COEXIST,
        "__getitem__($self, key, /)\n--\n\nA view, by integers, slices, ... and None, as in NumPy."}}};
    static std::array<PyType_Slot, 4> const slots{{{Py_mp_subscript, reinterpret_cast<void*>(&subscript)},
        {Py_sq_item, reinterpret_cast<void*>(&rowAt)}, {Py_tp_methods, methods.data()}}};
    return slots.data();
}

void bindViews(nb::class_<Tensor>& type)
{
    gGetItem = nb::cpp_function(&getItem, nb::name("__getitem__"), nb::arg(), nb::arg().none()).release().ptr();
    type.def("__len__", &length)
        .def("reshape", &reshape,
            "A view with another shape, in which one extent may be -1. Raises ValueError if that needs a copy.");
}

} // namespace tensorhold::python
