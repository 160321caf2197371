"""Functions of `x`, a float32[rows, 3], and of `n`, an int32 scalar, that use control flow."""

import tensorflow as tf

v1, raw = tf.compat.v1, tf.raw_ops
PROGRAMS = {}
ALL_STYLES = ("tf1", "functional", "lowered")


def register_program(*styles):
    def register(function):
        PROGRAMS[function.__name__] = function, styles or ALL_STYLES
        return function

    return register


def count_rows(x):
    return tf.shape(x)[0]


def repeat(count, build_body, *initial, **options):
    """Return the final values of iterating `body(i, *values)` for i in range(count)."""
    steps = tf.while_loop(
        lambda i, *_: i < count, lambda i, *v: (i + 1, *build_body(i, *v)), (0, *initial), **options
    )
    return steps[1:]


def create_dynamic_array(dtype=tf.float32, **options):
    return tf.TensorArray(dtype, 0, dynamic_size=True, clear_after_read=False, **options)


@register_program()
def build_nested_branches(x, n):
    def build_inner():
        return tf.cond(n > 2, lambda: (x * 2, n), lambda: (tf.exp(x), n + 7))

    return tf.cond(tf.reduce_sum(x) > 0, build_inner, lambda: (-x, tf.constant(3)))


@register_program()
def build_shared_predicate(x, n):
    p = n > 1
    y = tf.cond(p, lambda: tf.cond(p, lambda: x + 1, lambda: x + 2), lambda: x * 3)
    return tf.cond(p, lambda: y * y, lambda: y - x)


@register_program()
def build_branch_with_varying_shape(x, n):
    return tf.cond(n > 1, lambda: tf.concat([x, x], 0), lambda: x[:1])


@register_program()
def build_guarded_index(x, n):
    return tf.cond(n < count_rows(x), lambda: tf.gather(x, n), lambda: tf.zeros(3))


@register_program()
def build_shared_random_in_branch(x, n):
    def add_noise():
        noise = tf.random.uniform(tf.shape(x))
        return noise, noise + x

    noise, total = tf.cond(n > 1, add_noise, lambda: (x, x + x))
    return total - noise


@register_program()
def build_switch_case(x, n):
    y = tf.switch_case(n - 1, [lambda: x, lambda: x * 2, lambda: tf.sin(x)], lambda: -x)

    def build_checked():
        with tf.control_dependencies([tf.debugging.assert_equal(n, 0)]):
            return x + 1

    return y, tf.switch_case(n, [build_checked, lambda: -x])


@register_program()
def build_first_true_case(x, n):
    return tf.case([(n < 1, lambda: x), (n < 3, lambda: x + 1)], lambda: x + 2)


@register_program("tf1")
def build_raw_switch_merge(x, n):
    small, large = raw.Switch(data=x, pred=n > 1)
    y, which = raw.Merge(inputs=[large * 2, small - 1])
    with tf.name_scope("again"):
        for _ in range(2):
            small, large = raw.Switch(data=y, pred=n > 1)
            y = raw.Merge(inputs=[small * 3, large + 5])[0]
    return y, which


@register_program()
def build_counted_loops(x, n):
    up = tf.while_loop(lambda i, y: i <= n, lambda i, y: (i + 2, y + float(1)), (1, x))
    down = tf.while_loop(lambda i, y: i > 0, lambda i, y: (i - 3, y * 2), (n, x))
    start = tf.cast(n, tf.int64)
    late = tf.while_loop(
        lambda i, y: tf.greater(start * 2, i), lambda i, y: (1 + i, -y), (start, x)
    )
    return *up, *down, *late


@register_program()
def build_data_dependent_loop(x, n):
    return tf.while_loop(
        lambda i, y: tf.reduce_sum(y) < 20,
        lambda i, y: (i + 1, tf.abs(y) * 1.5 + 1),
        (0, x),
        maximum_iterations=n,
    )


@register_program()
def build_varying_limit_loop(x, n):
    return tf.while_loop(lambda i, j: i < j, lambda i, j: (i + 2, j + 1), (0, n))


@register_program()
def build_swapping_loop(x, n):
    return repeat(n, lambda i, a, b: (b, a), x, x * 2)


@register_program()
def build_growing_carried_value(x, n):
    shapes = (tf.TensorShape([]), tf.TensorShape([None, 3]))
    return repeat(n, lambda i, y: [tf.concat([y, y[-1:] * 2], 0)], x, shape_invariants=shapes)


@register_program()
def build_broadcast_state(x, n):
    def build_body(i, state, items):
        return state + x, items.write(i, state * x)

    first = v1.placeholder_with_default(x[:1], (None, 3))
    state, items = repeat(n + 1, build_body, first, create_dynamic_array())
    return state, items.stack(), *repeat(n, lambda i, y: [y * x], first)


@register_program()
def build_nested_loops_and_branches(x, n):
    def build_outer(i, y):
        def build_inner(j, z):
            return [tf.cond((i + j) % 2 > 0, lambda: z + x, lambda: z * 0.5)]

        return [tf.cond(i > 0, lambda: repeat(i + 1, build_inner, y)[0], lambda: y - 1)]

    return repeat(n, build_outer, x)


@register_program()
def build_maps_and_scans(x, n):
    nested = tf.map_fn(lambda row: tf.map_fn(lambda item: item * row, row), x)
    backward = tf.scan(lambda total, row: total * 0.5 + row, x, reverse=True)
    return nested, backward, tf.scan(tf.maximum, x), tf.foldl(lambda a, b: a - b, x)


@register_program()
def build_dynamic_list(x, n):
    (items,) = repeat(
        n, lambda i, t: [t.write(i, x * float(2))], create_dynamic_array(element_shape=x.shape)
    )
    return items.write(n, x).stack(), items.size()


@register_program()
def build_list_read_in_loop(x, n):
    def write_next_term(i, items):
        return [items.write(i + 2, items.read(i) + items.read(i + 1))]

    return repeat(n, write_next_term, create_dynamic_array().write(0, x).write(1, x * 2))[0].stack()


@register_program()
def build_reversed_list_writes(x, n):
    def build_body(i, items):
        return [items.write(count_rows(x) - 1 - i, x[i] * 2)]

    return repeat(count_rows(x), build_body, tf.TensorArray(tf.float32, count_rows(x)))[0].stack()


@register_program()
def build_partial_list_writes(x, n):
    items = tf.TensorArray(tf.float32, n + 3, element_shape=[3]).write(0, x[0])
    return repeat(n, lambda i, t: [t.write(i + 1, x[0] + float(1))], items)[0].stack()


@register_program()
def build_conditional_list_writes(x, n):
    def build_body(i, items, count):
        is_selected = tf.logical_or(x[i, 0] > 0, i < 1)
        return tf.cond(
            is_selected, lambda: (items.write(count, x[i]), count + 1), lambda: (items, count)
        )

    return repeat(count_rows(x), build_body, create_dynamic_array(), 0)[0].stack()


@register_program()
def build_nested_list_writes(x, n):
    def write_row(i, items):
        return repeat(3, lambda j, t: [t.write(3 * i + j, x[i, j] + 1)], items)

    return repeat(count_rows(x), write_row, tf.TensorArray(tf.float32, 3 * count_rows(x)))[
        0
    ].stack()


@register_program()
def build_ragged_list(x, n):
    def build_body(i, items):
        return [items.write(i, tf.boolean_mask(x, x[:, 0] >= x[i, 0]))]

    empty = tf.TensorArray(tf.float32, count_rows(x), infer_shape=False, clear_after_read=False)
    (items,) = repeat(count_rows(x), build_body, empty)
    return items.concat(), items.read(count_rows(x) - 1)


@register_program()
def build_lists_outside_loops(x, n):
    def create_array(size):
        return tf.TensorArray(tf.float32, size, infer_shape=False, clear_after_read=False)

    unequal = create_array(2).write(1, x).write(0, x[:1])
    backward = create_array(count_rows(x)).scatter(tf.range(count_rows(x))[::-1], x)
    parts = create_array(2).split(x, [1, count_rows(x) - 1])
    halves = create_array(2).split(tf.ones((4, 2)), [2, 2])
    with tf.control_dependencies([halves.stack()]):
        closed = tf.group(halves.close() or [])
    with tf.control_dependencies([closed]):
        some = backward.gather([0, n % count_rows(x)])
    return unequal.concat(), unequal.read(1), backward.stack(), some, parts.read(1), parts.concat()


@register_program("functional")
def build_list_push_pop(x, n):
    kind = {"element_shape": [3], "element_dtype": tf.float32}
    items = raw.EmptyTensorList(max_num_elements=-1, **kind)
    items = raw.TensorListPushBack(input_handle=items, tensor=x[0])
    (items,) = repeat(n, lambda i, t: [raw.TensorListPushBack(input_handle=t, tensor=x[-1])], items)
    rest, last = raw.TensorListPopBack(input_handle=items, **kind)
    longer = raw.TensorListResize(input_handle=items, size=n + 2)
    scattered = raw.TensorListScatter(tensor=x[:1], indices=[n], element_shape=[3])
    reserved = raw.TensorListScatterV2(tensor=x[:1], indices=[1], element_shape=[3], num_elements=4)
    stacks = [
        raw.TensorListStack(input_handle=t, **kind) for t in (rest, longer, scattered, reserved)
    ]
    return last, *stacks, *raw.TensorListConcat(input_handle=items, **kind)


@register_program("functional")
def build_loop_gradient(x, n):
    (y,) = repeat(n + 1, lambda i, y: [tf.tanh(y) * x], x)
    return y, tf.gradients(tf.reduce_sum(y), x)[0]


@register_program("functional", "lowered")
def build_calls(x, n):
    pair = tf.function(lambda a: (a + 1, tf.math.top_k(a, 2).indices), autograph=False)
    noisy = tf.function(lambda a: (tf.random.normal([2]), *pair(a * 2)), autograph=False)
    return *pair(x), *noisy(x)[1:], *repeat(n, lambda i, y: pair(y)[:1], x)


@register_program()
def build_assertions_and_prints(x, n):
    def build_checked(i, y):
        with tf.control_dependencies([tf.debugging.assert_less(i, 100), tf.no_op()]):
            return [y + 1]

    silent = tf.cond(n > 100, lambda: v1.Print(n, [x]), lambda: n)
    printed = tf.cond(n > 100, lambda: tf.group(tf.print("n is", n)), tf.no_op)
    with tf.control_dependencies([tf.debugging.assert_greater_equal(n, 0), printed]):
        return (
            *tf.identity_n([x, silent]),
            *repeat(n, build_checked, x),
            v1.placeholder_with_default(n, ()),
        )


def build_variable_reads():
    """Build a TF1 graph that reads variables in every way. Return its result and variables."""
    plain = v1.get_variable("plain", (3,), use_resource=False)
    resource = v1.get_variable("resource", (2, 3), use_resource=True)
    oldest = raw.Variable(shape=[3], dtype=tf.float32, name="oldest")
    v1.add_to_collection("initializers", v1.assign(oldest, [1.0, 2.0, 3.0]))
    (looped,) = repeat(2, lambda i, reference: [raw.RefIdentity(input=reference)], plain._ref())
    with tf.control_dependencies([raw.DisableCopyOnRead(resource=resource.handle)]):
        rows = resource.sparse_read(1) + resource.gather_nd([0]) + resource[0]
    with tf.control_dependencies([raw.ControlTrigger()]):
        properties = [v1.is_variable_initialized(v) for v in (plain, resource)]
    properties.append(raw.VariableShape(input=resource.handle)[0])
    total = tf.add_n([looped, rows, oldest]) + tf.add_n(
        [tf.cast(x, tf.float32) for x in properties]
    )
    return total, {"plain": plain, "resource": resource, "oldest": oldest}


@register_program()
def build_false_conjunction(x, n):
    """As AutoGraph writes `rows > 2 and False`. The branches that it guards differ in rank."""
    long = count_rows(x) > 2
    never = tf.cond(long, lambda: tf.constant(False), lambda: long)
    return tf.cond(never, lambda: x[0], lambda: x)


@register_program("functional")
def build_scan_gradient(x, n):
    states = tf.scan(lambda state, row: tf.tanh(state * row + row), x, tf.ones(3))
    return tf.gradients(tf.reduce_sum(states * states), x)


@register_program()
def build_dim_select_chain(x, n):
    size = count_rows(x)
    for step in range(14):
        size = tf.where(tf.equal(size % (step + 2), 0), size + step, 1)
    return size


@register_program("functional")
def build_branch_gradient(x, n):
    y = tf.cond(n > 1, lambda: -x, lambda: tf.tanh(tf.exp(x) * 0.1) * x)
    return tf.gradients(y * y, x)
