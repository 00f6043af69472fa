"""One HTML file that shows what fused, where the time goes and what int8 costs."""

from dnnlfuse.page.document import write_page

__all__ = ["write_page"]
