import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from recurra.training.blas import one_blas_thread


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def test_the_limit_holds_inside_and_the_users_own_is_back_after_an_error():
    with one_blas_thread():
        pass  # which loads SciPy's library, so that the user's limit reaches it too
    with threadpool_limits(2, "blas"):
        with pytest.raises(KeyError), one_blas_thread():
            raise KeyError(inside := blas_threads())
        assert (inside, blas_threads()) == ({1}, {2})
