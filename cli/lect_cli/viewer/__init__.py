"""The page of `lect view`. Python lays the graphs out, and the page's own script draws them."""
